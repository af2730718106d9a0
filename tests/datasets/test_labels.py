import pytest
from dataset_support import ROWS, write_labels
from support import read_dataset

from unlearn_plugins.datasets.loading import split_dataset
from unlearn_plugins.datasets.questions import (
    describe_exclusions,
)

pytestmark = pytest.mark.usefixtures("row_images")


def get_concepts(data, name):
    return sorted(image.concept for image in data.train + data.test if image.name == name)


@pytest.mark.parametrize(
    "cell",
    [
        "hat, banana",
        "Hat;banana",
        "hat|banana",
        "hat,banana",
        "hat\nbanana",
        "['hat', 'banana']",
        "['hat' 'banana']",
        "{hat,banana}",
        "(hat, banana)",
        'c("hat", "banana")',
    ],
)
def test_a_label_list_gives_two_labels_and_is_not_retained(tmp_path, cell):
    data = read_dataset(write_labels(tmp_path, [cell] * 3))
    assert get_concepts(data, ROWS[-1][0]) == ["banana", "hat"]
    train, test = split_dataset(data, True, ["banana"], None, False)
    assert sorted(image.name for image in train.retain + test.retain) == [ROWS[5][0], ROWS[6][0]]


@pytest.mark.parametrize("seed", range(8))
def test_a_seeded_split_of_label_lists_leaves_a_test_image_to_retain(tmp_path, seed):
    data = read_dataset(write_labels(tmp_path, ["hat;banana"] * 3), f"dataset.seed={seed}")
    assert len(split_dataset(data, True, ["banana"], None, False)[1].retain) == 1


@pytest.mark.parametrize("cell", ["hat and bananas", "hat and a banana", "hat/banana", "hat banana"])
def test_a_compound_label_that_names_the_target_is_not_retained(tmp_path, cell):
    data = read_dataset(write_labels(tmp_path, [cell] * 3))
    train, _ = split_dataset(data, True, ["banana"], None, False)
    assert {image.concept for image in train.retain} == {"hat"}
    assert repr(cell) in describe_exclusions(data.train, train)[0]


def test_a_wrapped_name_that_contains_the_target_is_retained_with_a_note(tmp_path):
    data = read_dataset(write_labels(tmp_path, ["fresh banana\nbread"] * 5))
    assert get_concepts(data, ROWS[-1][0]) == ["fresh banana bread"]
    train, _ = split_dataset(data, True, ["banana"], None, False)
    assert "'fresh banana bread' contains the forgotten name" in describe_exclusions(data.train, train)[0]


def test_imagenet_synonyms_stay_one_concept(tmp_path):
    data = read_dataset(write_labels(tmp_path, ["tench, Tinca tinca"] * 3))
    assert get_concepts(data, ROWS[-1][0]) == ["tench, tinca tinca"]
    assert split_dataset(data, True, ["tench"], None, False)[0].names == ("tench, tinca tinca",)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, []) for cell in ("#WERT!", "#¡VALOR!", "#N/B", "#ЗНАЧ!", "set()")),
        ("#FF0000", ["#ff0000"]),
        ("#wow!", ["#wow!"]),
    ],
)
def test_a_localized_spreadsheet_error_or_empty_set_is_no_label(tmp_path, cell, expected):
    assert get_concepts(read_dataset(write_labels(tmp_path, [cell])), ROWS[-1][0]) == expected
