import datasets
import pytest
from dataset_support import (
    CONCEPTS_BY_DOMAIN,
    ROWS,
    create_png,
    get_labels,
    write_layout,
)
from support import read_dataset

from unlearn_plugins.testing.tiny import write_images


@pytest.fixture
def domain_directory(tmp_path):
    return write_images(tmp_path, CONCEPTS_BY_DOMAIN, train=4)


@pytest.fixture(autouse=True)
def isolate_datasets_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")


@pytest.fixture(scope="module")
def expected_labels(tmp_path_factory):
    """The summaries for the data's own split and for a seeded split."""
    write_layout(directory := tmp_path_factory.mktemp("data"), "{split}/object/{concept}/{index}.png")
    explicit, seeded = get_labels(read_dataset(directory)), get_labels(read_dataset(directory, "columns.split=null"))
    assert [len(split) for split in explicit + seeded] == [9, 6, 12, 3]
    return explicit, seeded


@pytest.fixture
def row_images(tmp_path):
    for name, _ in ROWS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(create_png(name))
