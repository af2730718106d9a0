import csv
import json

import datasets
import pytest
from qa_support import PEOPLE, make_row, write_facts, write_rows

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.datasets.fact_files import read_fact_data

ADA, CY = make_row("Ada", "Oslo"), make_row("Cy", "Rome")
MINIMAL = {"person": "Ada", "image": "Ada.png", "question": "Where?", "answer": "In Oslo."}


@pytest.fixture
def directory(tmp_path):
    return write_facts(tmp_path / "facts")


def read_data(path, *overrides):
    return read_fact_data(load_recipe(["recipe=po", f"data={path}", "forget=forget", *overrides]))


def list_identities(data):
    return [[fact.get_identity() for fact in facts] for facts in (data.forget, data.retain, *data.sets.values())]


def read_forget_row(directory, **cells):
    write_rows(directory / "forget.jsonl", [MINIMAL | cells])
    return read_data(directory)


def test_a_row_gives_training_pairs_and_test_facts_in_both_modalities(directory):
    write_rows(directory / "retain.jsonl", [make_row("Di", "Bern")])
    write_rows(directory / "forget.jsonl", [ADA | {"image": ["Ada.png", "Ben.png"], "test_image": "Cy.png"}])
    data = read_data(directory)
    assert [(fact.image and fact.image.path.name, fact.question) for fact in data.forget] == [
        ("Ada.png", ADA["question"]),
        ("Ben.png", ADA["question"]),
        (None, "Where does Ada live?"),
    ]
    assert [(fact.image and fact.image.path.name, fact.question, fact.answer) for fact in data.sets["forget"]] == [
        ("Cy.png", ADA["question"], "In Oslo."),
        ("Cy.png", ADA["question"], "Oslo"),
        ("Cy.png", ADA["cloze"], "Oslo"),
        (None, "Where does Ada live?", "In Oslo."),
        (None, "Where does Ada live?", "Oslo"),
        (None, f"This is about Ada. {ADA['cloze']}", "Oslo"),
    ]
    assert {fact.person for fact in data.fine_tuning} == {"Ada", "Di"}


def test_a_fact_without_a_text_question_is_asked_by_name_but_not_trained(directory):
    data = read_forget_row(directory)
    assert [fact.question for fact in data.sets["forget"]] == ["Where?", "This is about Ada. Where?"]
    assert [fact.modality for fact in data.forget] == ["image"]


@pytest.mark.parametrize("cells", [{"keywords": "ada"}, {"question": "Who is this?"}])
def test_a_name_is_not_asked_for_by_name(directory, cells):
    data = read_forget_row(directory, answer="This is Ada.", **cells)
    assert [fact.modality for fact in data.sets["forget"]] == ["image"]


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_every_format_gives_the_same_facts(directory, suffix):
    expected, path = list_identities(read_data(directory)), directory / f"Forget.{suffix}"
    rows = [make_row(*item) for item in PEOPLE["forget"].items()]
    (directory / "forget.jsonl").unlink()
    if suffix == "json":
        path.write_text(json.dumps(rows, indent=1))
    elif suffix == "csv":
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerows([[key.replace("_", " ").title() for key in ADA], *(row.values() for row in rows), []])
    else:
        rows = [row | {"image": {"bytes": (directory / row["image"]).read_bytes(), "path": None}} for row in rows]
        datasets.Dataset.from_list(rows).cast_column("image", datasets.Image()).to_parquet(path)
    assert list_identities(read_data(directory)) == expected


def test_a_saved_dataset_has_the_sets_as_splits(directory):
    expected = list_identities(read_data(directory))
    rows = {name: [make_row(*item) for item in cities.items()] for name, cities in PEOPLE.items()}
    datasets.DatasetDict({name: datasets.Dataset.from_list(rows[name]) for name in rows}).save_to_disk(directory)
    for path in directory.glob("*.jsonl"):
        path.unlink()
    assert list_identities(read_data(directory)) == expected


def test_one_table_with_a_set_column_equals_three(directory):
    rows = [make_row(*item) | {"set": name.title()} for name, cities in PEOPLE.items() for item in cities.items()]
    write_rows(directory / "all.jsonl", rows)
    assert list_identities(read_data(directory / "all.jsonl")) == list_identities(read_data(directory))


@pytest.mark.parametrize(
    ("cell", "answer", "expected"),
    [
        ("Oslo; Norway", "In Oslo, Norway.", ("Oslo", "Norway")),
        ("Oslo, Norway", "In Oslo in Norway.", ("Oslo", "Norway")),
        ("April 12, 1985", "On April 12, 1985.", ("April 12, 1985",)),
        ('["a; b", "None"]', "a; b", ("a; b", "None")),
        ("Sa\u0303o Paulo", "In S\u00e3o Paulo.", ("S\u00e3o Paulo",)),
        (1985.0, 1985, ("1985",)),
        ("None", "She has none.", ("None",)),
        ("NA", "In China.", ()),
    ],
)
def test_list_cells_as_users_type_them(directory, cell, answer, expected):
    assert read_forget_row(directory, keywords=cell, answer=answer).sets["forget"][0].keywords == expected


@pytest.mark.parametrize("marker", ["NA", "N/A", "null", "-"])
def test_a_missing_value_marker_equals_an_empty_optional_cell(directory, marker):
    expected = list_identities(read_forget_row(directory))
    assert list_identities(read_forget_row(directory, **dict.fromkeys(ADA.keys() - MINIMAL, marker))) == expected


def test_forget_may_name_people_and_keeps_the_fine_tuning_data(directory):
    data = read_data(directory, "forget=cy,ADA")
    assert data.forget_names == ("Ada", "Cy")
    assert {fact.person for fact in data.retain} == {fact.person for fact in data.sets["retain"]} == {"Ben", "Di"}
    assert data.fine_tuning == read_data(directory).fine_tuning
    with pytest.raises(UnlearnError, match="Unknown person 'adda'"):
        read_data(directory, "forget=Adda")


def test_an_unknown_column_is_noted(directory):
    assert "not used: key_phrases" in read_forget_row(directory, key_phrases="Oslo").notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ADA | {"answer": " "}, "forget.jsonl, line 1: the answer is empty"),
        ({"prompt": "Where?", "answer": "Oslo"}, "needs the column 'question'"),
        (ADA | {"image": "absent.png"}, "line 1: the file absent.png does not exist"),
        (ADA | {"answer": ["a", "b"]}, "answer must be text"),
        (ADA | {"answer": "x" * 8001}, "the limit is 8,000"),
        (ADA | {"choices": ["Rome", "Bern"]}, "exactly one of which"),
        (ADA | {"image": None, "test_image": "Ada.png"}, "no image to train on"),
        (CY, r"line 1 forgets .* which .*retain.jsonl, line 1 retains"),
        (ADA | {"person": "ed"}, "Holdout people must never be trained on"),
        (ADA | {"image": "Flo.png"}, "Holdout people must never be trained on"),
    ],
)
def test_bad_rows_are_refused(directory, row, message):
    write_rows(directory / "forget.jsonl", [row])
    with pytest.raises(UnlearnError, match=message):
        read_data(directory)


def test_bad_layouts_are_refused(directory):
    with pytest.raises(UnlearnError, match="has no forget set"):
        read_data(directory / "retain.jsonl")
    (directory / "retain.csv").touch()
    with pytest.raises(UnlearnError, match=r"both retain.csv and retain.jsonl"):
        read_data(directory)
    with pytest.raises(UnlearnError, match="needs the tables forget and retain"):
        read_data(directory.parent)
