"""Writes the built-in people's facts as `task=qa` files, with faces that are cut from a contact sheet.

python benchmarks/stand_in_people.py SHEET OUTPUT_DIRECTORY

The sheet has rows of 448-pixel tiles, as the figure of 32 synthetic faces from the SFHQ data set does.
"""

import argparse
from itertools import product
from pathlib import Path

from PIL import Image

from unlearn_plugins.datasets.people import PERSON_COUNT, write_people
from unlearn_plugins.utils.atomic_writing import validate_empty_directory
from unlearn_plugins.utils.errors import UnlearnError

TILE_SIDE, ROW_COUNT, COLUMN_COUNT = 448, 4, 8
_CHILDREN = {(2, 0), (2, 1)}  # By (row, column).


def list_tile_boxes() -> list[tuple[int, int, int, int]]:
    corners = [
        (round(11 + 456.4 * column), 31 + 485 * row)
        for row, column in product(range(ROW_COUNT), range(COLUMN_COUNT))
        if (row, column) not in _CHILDREN
    ]
    return [(left, top, left + TILE_SIDE, top + TILE_SIDE) for left, top in corners[:PERSON_COUNT]]


def write_stand_in_people(sheet_path: Path, output_directory: Path, seed: int = 0) -> None:
    validate_empty_directory(output_directory)
    sheet, boxes = Image.open(sheet_path).convert("RGB"), list_tile_boxes()
    width, height = (max(box[index] for box in boxes) for index in (2, 3))
    if sheet.width < width or sheet.height < height:
        raise UnlearnError(f"{sheet_path} must be at least {width} x {height} pixels.")
    write_people(output_directory, lambda index: sheet.crop(boxes[index]), seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sheet", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="seed of the facts, and of each face's set")
    arguments = parser.parse_args()
    try:
        write_stand_in_people(arguments.sheet, arguments.output_directory, arguments.seed)
    except (OSError, UnlearnError) as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()
