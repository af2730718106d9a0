import unicodedata

import pytest
from dataset_support import (
    create_png,
    get_labels,
    get_notes,
    write_labels,
    write_layout,
    write_table,
)
from support import read_dataset

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.datasets.loading import read_image_dataset


def get_problems(path):
    return read_image_dataset(load_recipe(["recipe=po", f"data={path}"])).validation_report.problems


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet"])
def test_manifest_formats(tmp_path, expected_labels, suffix):
    manifest = write_table(tmp_path / f"list [1]{suffix}", write_layout(tmp_path, "all/{concept}-{index}.png"))
    assert get_labels(read_dataset(manifest)) == expected_labels[0]
    assert get_labels(read_dataset(manifest, "columns.split=null")) == expected_labels[1]


def test_manifest_with_spreadsheet_formatting_and_windows_paths(tmp_path, expected_labels):
    records = write_layout(tmp_path, "all/{concept}-{index}.png")
    lines = ["sep=;", "File Name;LABEL ;Split;;", ";;;;"]
    for record in records:
        name = unicodedata.normalize("NFD", record["image"]).replace("/", "\\")
        lines.append(f'"{name}"; {record["label"].title().replace(" ", "_")};{record["split"].upper()};;')
    (tmp_path / "list.CSV").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert get_labels(read_dataset(tmp_path / "list.CSV")) == expected_labels[0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'image,label,notes\n0.png,cat,"5 inches\n0.png,dog,', "line 2: a quotation mark is never closed"),
        ("a.csv", "image,label,class\n0.png,cat,pet", "label and class could each give the concept"),
        ("a.csv", "image,kind\n0.png,cat", "set columns.concept. Its columns are 'image,kind'"),
        ("a.csv", "image,label,split\n0.png,cat,tarin", "line 2: Unknown split 'tarin'. Did you mean 'train'"),
        ("a.csv", "image,label,split\n0.png,cat,", "line 2: no split"),
        ("a.csv", f"image,label\n0.png,{'a' * 256}", "longer than 255"),
        ("a.csv", "image,label\nhttp://localhost/0.png,cat", "is a URL"),
        ("a.csv", "image,label\n1.png,cat\n2.png,cat", "line 2: the file 1.png does not exist. .* 1 more"),
        ("a.csv", "image,label\n0.png,1.0", "has numbers"),
        ("a.csv", "image,label\n", "holds no labelled images"),
        ("a.jsonl", '{"image": "0.png", "label": "cat"}\n{"image":', "line 2: not one JSON object"),
        ("a.jsonl", '{"image": "0.png", "label": {"a": 1}}', "line 1: the concept must be text"),
        ("a.json", '{"0.png": "cat"}', "must hold a list"),
        ("a.parquet", "PAR1", "Cannot read .* as Parquet"),
        ("a.xlsx", "PK", "Save it as CSV"),
    ],
)
def test_invalid_manifests_are_rejected(tmp_path, name, text, message):
    (tmp_path / "0.png").write_bytes(create_png("unused"))
    (tmp_path / name).write_text(text)
    with pytest.raises(UnlearnError, match=message):
        read_dataset(tmp_path / name)


@pytest.mark.usefixtures("row_images")
def test_split_and_domain_are_inferred_from_paths(tmp_path):
    names = [f"my/{split}/{label}/0.png" for split in ("train", "test") for label in ("color/red", "object/hat")]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(create_png(name))
    data = read_dataset(write_table(tmp_path / "a.json", [{"images": [str(tmp_path / name)]} for name in names]))
    assert get_labels(data) == get_labels(read_dataset(tmp_path / "my"))


@pytest.mark.usefixtures("row_images")
@pytest.mark.parametrize("cell", ["", "NaN", "#N/A", "NULL", "None", "<NA>", "n/a", "-", "#REF!", None, float("nan")])
@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_a_missing_label_is_an_unlabelled_row(tmp_path, cell, suffix):
    data = read_dataset(write_labels(tmp_path, [cell] * 2, suffix))
    assert {image.concept for image in data.train + data.test} == {"banana", "hat"}
    assert "Skipped 2 row(s) with no label" in get_notes(data)


@pytest.mark.usefixtures("row_images")
def test_every_malformed_row_is_a_problem(tmp_path):
    (tmp_path / "a.csv").write_text("image,label\na.png,hat,extra\nb.png,hat\nc.png,hat,extra")
    (tmp_path / "a.jsonl").write_text('{"image": "a.png", "label": "hat"}\n{"image":\n3')
    assert [len(get_problems(tmp_path / name)) for name in ("a.csv", "a.jsonl")] == [3, 3]
