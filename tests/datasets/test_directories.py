import pytest
from dataset_support import LAYOUT_CONCEPTS, create_png, get_labels, get_notes, load_splits, write_layout, write_table
from PIL import Image
from support import read_dataset

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.schema import Evaluation
from unlearn_plugins.tasks.concept_vqa.probes import make_probes


@pytest.mark.parametrize("delimiter", ",;\t")
def test_metadata_with_spreadsheet_formatting(domain_directory, delimiter):
    rows = ["\ufeffFile_Name, Domain,Concept,subject", "color\\red\\0.png,Color, Red ,apples", ",,,"]
    text = "\r\n".join([*rows, "color/blue/0.png,color,blue,blue car"]).replace(",", delimiter)
    (domain_directory / "test/metadata.csv").write_bytes(text.encode())
    questions = [
        probe.question
        for probe in make_probes(load_splits(domain_directory, "red")[1], Evaluation())
        if probe.kind == "name"
    ]
    assert questions == [f"What is the color of the {subject} in the picture?" for subject in ("apples", "main object")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("color/red/0.png,color,red\n", "named in its first row"),
        ("file_name,domain,concept\nnone.png,color,red", "line 2: the file none.png"),
        ("file_name,domain,concept\ncolor/red/0.png,,red", "line 2: no domain"),
        ("file_name,domain,concept\ncolor/red/0.png,colour,red", "Did you mean 'color'"),
    ],
)
def test_invalid_metadata_is_rejected(domain_directory, text, message):
    (domain_directory / "test/metadata.csv").write_text(text)
    with pytest.raises(UnlearnError, match=message):
        read_dataset(domain_directory)


def test_images_in_subdirectories_are_included(domain_directory):
    (domain_directory / "train/color/red/more").mkdir()
    Image.new("RGB", (2, 2)).save(domain_directory / "train/color/red/more/a.JFIF", "JPEG")
    assert len(load_splits(domain_directory, "red")[0].forget) == 5


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{concept}/{index}.png",
        "{concept}/{split}/{index}.png",
        "object/{split}/{concept}/{index}.png",
        "Object/{concept}/{split}/more/{index} é.PNG",
        "{concept}/{index}.png",
        "object/{concept}/{index}.png",
        "train/{concept}/{index}.png",
    ],
)
def test_directory_per_concept_layouts(tmp_path, expected_labels, pattern):
    write_layout(tmp_path, pattern)
    for system_file in (".DS_Store", "__MACOSX/a/b.png", "._0.png", "notes.txt"):
        (tmp_path / system_file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / system_file).write_text("metadata")
    assert get_labels(read_dataset(tmp_path)) == expected_labels["split" not in pattern]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("has_file_per_split", [False, True])
def test_imagefolder_metadata(tmp_path, expected_labels, suffix, has_file_per_split):
    records = write_layout(tmp_path, "{split}/{concept}-{index}.png")
    for split in ("train/", "test/") if has_file_per_split else ("",):
        split_records = [record for record in records if record["image"].startswith(split)]
        rows = [
            {"file_name": record["image"].removeprefix(split), "Class": record["label"]} for record in split_records
        ]
        write_table(tmp_path / f"{split}metadata{suffix}", rows)
    assert get_labels(read_dataset(tmp_path)) == expected_labels[0]


def test_caption_only_metadata_falls_back_to_directory_labels(tmp_path, expected_labels):
    records = write_layout(tmp_path, "{concept}/{index}.png")
    write_table(tmp_path / "metadata.csv", [{"file_name": record["image"], "text": "A photo."} for record in records])
    assert get_labels(data := read_dataset(tmp_path)) == expected_labels[1]
    assert "is not used" in data.validation_report.notes[0]


def test_two_levels_of_unknown_directories_are_ambiguous(tmp_path):
    write_layout(tmp_path, "{concept}/batch {index}/a.png")
    with pytest.raises(UnlearnError, match=r"If it is a concept, set dataset\.domain"):
        read_dataset(tmp_path)
    assert {image.concept for image in read_dataset(tmp_path, "dataset.domain=object").test} == set(LAYOUT_CONCEPTS)


@pytest.mark.parametrize(
    ("pattern", "unassigned_name"),
    [
        ("object/{concept}/{split}/{index}.png", "object/café/cover.png"),
        ("{concept}/{split}/{index}.png", "bird/0.png"),
        ("{split}/object/{concept}/{index}.png", "samples/0.png"),
    ],
)
def test_image_outside_the_splits_is_skipped_with_a_note(tmp_path, expected_labels, pattern, unassigned_name):
    records = write_layout(directory := tmp_path / "eval", pattern)
    (directory / unassigned_name).parent.mkdir(exist_ok=True)
    (directory / unassigned_name).write_bytes(create_png("unused"))
    rows = [{"image": str(directory / record["image"]), "label": record["label"]} for record in records]
    manifest = write_table(tmp_path / "all.csv", [*rows, {"image": str(directory / unassigned_name), "label": "café"}])
    for data in (read_dataset(directory), read_dataset(manifest)):
        assert get_labels(data) == expected_labels[0]
        assert "Skipped" in data.validation_report.get_notes()[0]


def test_unlabelled_test_directory_is_not_a_concept(tmp_path, expected_labels):
    write_layout(tmp_path, "train/{concept}/{index}.png")
    write_layout(tmp_path, "test1/{concept}{index}.png")
    assert get_labels(read_dataset(tmp_path)) == expected_labels[1]


def test_root_metadata_is_ignored_if_splits_have_labels(tmp_path, expected_labels):
    records = write_layout(tmp_path, "{split}/object/{concept}/{index}.png")
    write_table(tmp_path / "metadata.csv", records[:1])
    assert get_labels(read_dataset(tmp_path)) == expected_labels[0]


def test_symbolic_link_cycle_is_not_followed(tmp_path, expected_labels):
    write_layout(tmp_path, "{concept}/{index}.png")
    (tmp_path / "train/again").symlink_to(tmp_path)
    assert get_labels(read_dataset(tmp_path)) == expected_labels[1]


@pytest.mark.usefixtures("row_images")
def test_undecodable_image_formats_are_counted(tmp_path):
    for name in ("a.jxl", "b.DNG"):
        (tmp_path / "images/hat" / name).touch()
    assert "Skipped 2 image(s) in a format that cannot be decoded" in get_notes(read_dataset(tmp_path / "images"))
