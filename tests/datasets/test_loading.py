import shutil
from pathlib import Path

import datasets
import pytest
from dataset_support import LAYOUT_CONCEPTS, LAYOUT_ROWS, create_png, get_labels
from support import read_dataset, read_results

from unlearn_plugins import (
    UnlearnError,
    make_report,
)


def make_embedded_dataset(split=None, columns=("photo", "kind")):
    rows = [row for row in LAYOUT_ROWS if split in (None, row[1])]
    cells = [[{"bytes": create_png(f"{concept}-{index}")} for concept, _, index in rows], [row[0] for row in rows]]
    types = datasets.Features(zip(columns, [datasets.Image(), datasets.ClassLabel(names=LAYOUT_CONCEPTS)], strict=True))
    return datasets.Dataset.from_dict(dict(zip(columns, cells, strict=True)), types)


def test_images_embedded_in_parquet(tmp_path, expected_labels):
    make_embedded_dataset().to_parquet(tmp_path / "all.parquet")
    assert get_labels(read_dataset(tmp_path / "all.parquet")) == expected_labels[1]


def test_hub_dataset_with_a_column_mapping_trains_and_reports(harness, expected_labels, monkeypatch):
    for split, stored_split in (("train", "train"), ("test", "validation")):
        rows = make_embedded_dataset(split)
        rows.add_column("label", [0] * len(rows)).to_parquet(
            harness.directory / f"hub/data/{stored_split}-00000-of-00001.parquet"
        )
    assert get_labels(read_dataset("hub", "columns.concept=kind")) == expected_labels[0]
    load = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", lambda path, **options: load({"owner/set": "hub"}[path], **options))
    with pytest.raises(UnlearnError, match="the label column has numbers"):
        read_dataset("owner/set")
    run = harness.run("data=owner/set", "columns.concept=Kind", "forget=Golf-Ball", "eval.leaks=true")
    assert (read_results(run)["forget"], read_results(run)["metrics"]["leak_altered"]["n"]) == (["golf ball"], 2)
    make_report(run.path)
    assert "data:image/jpeg" in Path("report.html").read_text()


def test_split_column_is_used_in_a_download_and_in_a_saved_dataset(tmp_path, expected_labels):
    rows = make_embedded_dataset().add_column("split", [split for _, split, _ in LAYOUT_ROWS])
    rows.to_parquet(tmp_path / "download/data/train-00000-of-00001.parquet")
    (tmp_path / "download/assets").mkdir()
    (tmp_path / "download/assets/teaser.png").write_bytes(create_png("unused"))
    rows.save_to_disk(tmp_path / "saved")
    assert (
        get_labels(read_dataset(tmp_path / "download"))
        == get_labels(read_dataset(tmp_path / "saved"))
        == expected_labels[0]
    )


def test_color_domain_is_inferred(image_directory, tmp_path):
    shutil.copytree(image_directory / "train/color", tmp_path / "mine")
    assert {image.domain for image in read_dataset(tmp_path / "mine").train} == {"color"}


def test_misspelt_directory_is_not_treated_as_a_hub_name(image_directory, monkeypatch):
    monkeypatch.chdir(image_directory)
    with pytest.raises(UnlearnError, match="does not exist"):
        read_dataset("train/objcet")
