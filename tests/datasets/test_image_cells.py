import base64

import datasets
import pytest
from dataset_support import ROWS, create_png, get_labels, get_notes, write_table
from support import read_dataset

pytestmark = pytest.mark.usefixtures("row_images")


@pytest.mark.parametrize("is_list", [False, True])
def test_embedded_images_with_a_text_only_row(tmp_path, is_list):
    cells = [{"bytes": create_png(name), "path": None} for name, _ in ROWS]
    column = [*([cell] for cell in cells), []] if is_list else [*cells, None]
    rows = datasets.Dataset.from_dict({"images": column, "label": [*(label for _, label in ROWS), "hat"]})
    feature = datasets.List(datasets.Image()) if is_list else datasets.Image()
    rows.cast_column("images", feature).to_parquet(tmp_path / "a.parquet")
    assert get_labels(data := read_dataset(tmp_path / "a.parquet")) == get_labels(read_dataset(tmp_path / "images"))
    assert "1 row(s) with no image" in get_notes(data)


def test_vlmevalkit_table_with_large_cells_references_and_options(tmp_path):
    (tmp_path / ROWS[0][0]).write_bytes(create_png("large", side=600))
    fields = {"question": "Which?", "hint": "", "A": "Food", "B": "None", "C": "", "answer": "B", "image_path": "x.png"}
    records = [
        {"index": index, "image": base64.b64encode((tmp_path / name).read_bytes()).decode(), "category": label} | fields
        for index, (name, label) in enumerate(ROWS)
    ]
    references = [record | {"index": 100 + record["index"], "image": record["index"]} for record in records]
    data = read_dataset(write_table(tmp_path / "a.tsv", references + records))
    assert get_labels(data) == get_labels(read_dataset(tmp_path / "images"))
    assert {image.pairs for image in data.train} == {(("Which?\nA. Food\nB. None", "B. None"),) * 2}


def test_paths_relative_to_the_working_directory_match_case_insensitively(tmp_path):
    records = [{"image": name.replace("png", "PNG"), "label": label} for name, label in ROWS]
    assert get_labels(read_dataset(write_table(tmp_path / "images/a.jsonl", records))) == get_labels(
        read_dataset(tmp_path / "images")
    )
