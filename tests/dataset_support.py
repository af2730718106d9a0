"""Builders of images and tables for the tests of `unlearn_plugins.datasets`."""

import csv
import io
import json
from random import Random

import datasets
from PIL import Image
from support import read_dataset

from unlearn_plugins.datasets.split import split_images

CONCEPTS_BY_DOMAIN = {
    "object": ["orange", "shoes", "dress"],
    "sport": ["tennis", "golf", "rugby"],
    "color": ["red", "orange", "blue"],
    "material": ["glass", "wood", "metal"],
    "emotion": ["happy", "sad", "angry"],
}


def load_splits(domain_directory, *forget, max_test_count=None):
    data = read_dataset(domain_directory)
    return split_images(data.train, data.test, forget, max_test_count)


LAYOUT_CONCEPTS = ["golf ball", "café", "train"]


LAYOUT_ROWS = [(concept, "test" if index < 2 else "train", index) for concept in LAYOUT_CONCEPTS for index in range(5)]


def write_layout(directory, pattern):
    """Writes the images of `LAYOUT_ROWS` at the paths that `pattern` gives, and returns their manifest records."""
    records = []
    for concept, split, index in LAYOUT_ROWS:
        name = pattern.format(concept=concept, split=split, index=index)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(create_png(f"{concept}-{index}"))
        records.append({"image": name, "label": concept, "split": split})
    return records


def get_labels(data):
    return [sorted((image.label, image.digest) for image in split) for split in (data.train, data.test)]


ROWS = [(f"images/{label}/{index}.png", label) for label in ("banana", "hat") for index in range(5)]


def create_png(seed, side=8):
    Image.frombytes("RGB", (side, side), Random(seed).randbytes(3 * side**2)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_table(path, records):
    if path.suffix == ".parquet":
        with path.open("wb") as file:  # `to_parquet` would treat brackets in a path as a glob.
            datasets.Dataset.from_list(records).to_parquet(file)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]), delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(records)
    else:
        path.write_text(json.dumps(records) if path.suffix == ".json" else "\n".join(map(json.dumps, records)))
    return path


def write_labels(directory, labels, suffix=".csv"):
    """`labels` replace those of the last rows."""
    all_labels = [label for _, label in ROWS[: -len(labels)]] + labels
    records = [{"image": name, "label": label} for (name, _), label in zip(ROWS, all_labels, strict=True)]
    return write_table(directory / f"labels{suffix}", records)


def get_notes(data):
    return "\n".join(data.validation_report.get_notes())
