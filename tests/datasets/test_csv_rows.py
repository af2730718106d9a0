import csv

import pytest
from dataset_support import ROWS, get_labels, get_notes
from support import read_dataset

from unlearn_plugins import UnlearnError
from unlearn_plugins.datasets import csv_rows
from unlearn_plugins.datasets.tables import read_table

pytestmark = pytest.mark.usefixtures("row_images")


@pytest.mark.parametrize("last_cell", ['"A big one', 'It is 5"'])
def test_stray_quote_error_names_the_lines(tmp_path, last_cell):
    answers = {1: '"A big one', 4: last_cell}
    lines = [f"{name},{label},Size?,{answers.get(index, 'Small')}" for index, (name, label) in enumerate(ROWS)]
    (tmp_path / "a.csv").write_text("\n".join(["image,label,question,answer", *lines]))
    with pytest.raises(UnlearnError, match="line 3: a stray quotation mark joins lines 3 to 6"):
        read_dataset(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [('"One,\ntwo, three, four, 5"', "One,\ntwo, three, four, 5"), ('"Big" one', '"Big" one'), ('"A, b" ', "A, b")],
)
def test_valid_and_literal_quotes_keep_their_text(tmp_path, cell, expected):
    (tmp_path / "a.csv").write_text(f"answer,image\n{cell},a.png\n")
    assert list(read_table(tmp_path / "a.csv").iterate_rows([])) == [("line 2", {"answer": expected, "image": "a.png"})]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_title_rows_and_repeated_headers(tmp_path, delimiter):
    lines = [delimiter.join(row) for row in [("Image-Path", "LABEL"), *ROWS]]
    (tmp_path / "a.csv").write_text("\r".join(["My photos, 2026; all", "", *lines, *lines]))
    assert get_labels(data := read_dataset(tmp_path / "a.csv")) == get_labels(read_dataset(tmp_path / "images"))
    assert "1 line(s) above the header" in get_notes(data)


def test_oversized_cell_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_rows, "MAX_CELL_LENGTH", 200_000)
    (tmp_path / "a.csv").write_text(f"image,label\n{'a' * 200_001},hat")
    previous_limit = csv.field_size_limit(1)
    try:
        with pytest.raises(UnlearnError, match=r"line 2: .* longer than 200,000"):
            read_dataset(tmp_path / "a.csv")
    finally:
        csv.field_size_limit(previous_limit)
