"""Parses JSON and JSON Lines tables, detected by content because `datasets` writes JSON Lines to .json files."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import parse_json, read_text


def read_items(
    path: Path, is_known_column: Callable[[str], bool], report_error: Callable[[str, str], None]
) -> Iterator[tuple[str, Any]]:
    """Yields each item with its location. `report_error` gets a malformed line's location and cause."""
    if _is_json_lines(text := read_text(path), path):
        for line_number, line in enumerate(text.split("\n"), start=1):
            try:
                if line.strip():
                    yield f"line {line_number}", parse_json(line, "it")
            except UnlearnError as error:
                cause = str(getattr(error.__cause__, "msg", error)).removesuffix(".")
                report_error(f"line {line_number}", f"not one JSON object: {cause}.")
        return
    items = parse_json(text, path)
    if isinstance(items, dict):
        keys = [key for key, value in items.items() if not is_known_column(key) and isinstance(value, list)]
        if rows := _convert_pandas_table(items, is_known_column):
            items = rows
        elif any(is_known_column(key) for key in items if key != "images"):
            items = [items]
        elif len(keys) + ("images" in items) == 1:  # A wrapper, such as {"version": 1, "data": [...]}.
            items = items[keys[0] if keys else "images"]
    if not isinstance(items, list):
        raise UnlearnError(f"{path} must hold a list, with an object for each image.")
    yield from ((f"item {number}", item) for number, item in enumerate(items, start=1))


def _convert_pandas_table(table: dict[str, Any], is_known_column: Callable[[str], bool]) -> list[dict[str, Any]]:
    """Returns the rows of `DataFrame.to_json()`, which maps each column to its cells by index, or else no rows."""
    if not (any(map(is_known_column, table)) and all(isinstance(cells, dict) for cells in table.values())):
        return []
    indices = next(iter(table.values())).keys()
    if any(cells.keys() != indices for cells in table.values()):
        return []
    return [{column: cells[index] for column, cells in table.items()} for index in indices]


def _is_json_lines(text: str, path: Path) -> bool:
    if re.match(r"\s*(?:\[|\{\s*\n)", text):
        return False
    return path.suffix.lower() != ".json" or bool(re.search(r"\}[ \t]*\n\s*\{", text))
