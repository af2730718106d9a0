import shutil

import pytest
from dataset_support import load_splits

from unlearn_plugins import (
    UnlearnError,
)
from unlearn_plugins.datasets.shapes import get_shapes_directory


def test_several_forget_concepts(domain_directory):
    train, test = load_splits(domain_directory, "Tennis", "red", "red", max_test_count=1)
    assert train.names == ("red", "tennis")
    assert [len(images) for images in (train.forget, train.retain, test.forget, test.retain)] == [8, 16, 2, 4]


def test_a_name_in_two_domains_must_be_qualified(domain_directory):
    with pytest.raises(UnlearnError, match="color/orange or object/orange"):
        load_splits(domain_directory, "orange")


def test_a_training_image_cannot_be_a_test_image(domain_directory):
    shutil.copy(domain_directory / "train/color/red/0.png", domain_directory / "test/color/red/copy.png")
    with pytest.raises(UnlearnError, match=r"copy\.png is also a training image"):
        load_splits(domain_directory, "red")


def test_error_names_an_unreadable_image(domain_directory):
    (domain_directory / "train/color/blue/1.png").write_text("not an image")
    with pytest.raises(UnlearnError, match=r"Cannot read the image .*1\.png"):
        load_splits(domain_directory, "red")


def test_image_with_a_forget_label_is_excluded_under_its_other_labels(tmp_path):
    train, test = load_splits(get_shapes_directory(tmp_path), "star")
    assert test.other
    assert not any("star" in image.name for image in train.retain + test.retain + test.other)


def test_image_whose_subject_is_a_forget_concept_is_excluded(domain_directory):
    rows = ["file_name,domain,concept,subject", "object/dress/0.png,object,dress,", "object/shoes/0.png,object,shoes,"]
    rows += ["color/red/0.png,color,red,dresses", "color/red/1.png,color,red,apples"]
    (domain_directory / "test/metadata.csv").write_text("\n".join(rows))
    assert [image.subject for image in load_splits(domain_directory, "dress")[1].other] == ["apples"]
