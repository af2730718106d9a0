from pathlib import Path

from dataset_support import get_labels, write_layout
from hypothesis import given
from hypothesis import strategies as st
from support import read_dataset

from unlearn_plugins import LabelledImage
from unlearn_plugins.config.schema import Dataset
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.seeded_split import make_seeded_split


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 20)), min_size=1), st.integers(0, 9))
def test_seeded_split_keeps_duplicates_together_in_any_order(labelled_sizes, seed):
    images = [
        LabelledImage(Path(), str(index), "object", concept, "", content=lambda size=size: bytes(size))
        for index, (concept, size) in enumerate(labelled_sizes)
    ]
    train, test = make_seeded_split(images, Dataset(seed=seed), ValidationReport())
    assert len(train) + len(test) == len(images)
    assert {image.digest for image in train}.isdisjoint(image.digest for image in test)
    assert set(make_seeded_split(images[::-1], Dataset(seed=seed), ValidationReport())[1]) == set(test)


def test_split_depends_on_dataset_seed_and_not_on_run_seed(tmp_path):
    write_layout(tmp_path, "{concept}/{index}.png")
    assert (
        get_labels(read_dataset(tmp_path))
        == get_labels(read_dataset(tmp_path, "seed=1"))
        != get_labels(read_dataset(tmp_path, "dataset.seed=1"))
    )
