from pathlib import Path

import datasets
import pytest

from unlearn_plugins import UnlearnError
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.vlm.sae import corpus

CONTENTS = [bytes(size) for size in range(1, 41)]


@pytest.fixture
def sharded_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(corpus, "_ROWS_PER_BATCH", 7)
    columns = {"label": range(len(CONTENTS)), "photo": [{"bytes": content, "path": None} for content in CONTENTS]}
    datasets.Dataset.from_dict(columns).cast_column("photo", datasets.Image()).save_to_disk("shards", num_shards=8)
    return corpus.open_corpus(None, "shards")


def test_rows_are_read_without_a_column_view(sharded_corpus, monkeypatch):
    monkeypatch.delattr(datasets.arrow_dataset.Column, "__getitem__")
    assert [sharded_corpus[index].content() for index in range(len(sharded_corpus))] == CONTENTS


def test_validation_reads_only_rows_with_the_size_of_a_test_image(sharded_corpus, monkeypatch):
    read_names, get_image_from_cell = [], corpus.get_image_from_cell
    monkeypatch.setattr(
        corpus,
        "get_image_from_cell",
        lambda cell, name: read_names.append(name.name) or get_image_from_cell(cell, name),
    )
    sharded_corpus.validate_images([ImageSource(Path("test.png"), content=lambda: b"x" * 30)])
    assert read_names == ["row 29"]
    with pytest.raises(UnlearnError, match=r"row 29, which is the test image test\.png"):
        sharded_corpus.validate_images([ImageSource(Path("test.png"), content=lambda: bytes(30))])
