import pandas
import pytest
from dataset_support import ROWS, get_labels, get_notes, write_table
from support import read_dataset

from unlearn_plugins.datasets.loading import split_dataset
from unlearn_plugins.datasets.questions import (
    describe_exclusions,
    get_own_or_templated_examples,
    remove_forgotten_pairs,
)

pytestmark = pytest.mark.usefixtures("row_images")

QUESTION, ANSWER = "What is it?", 'Mine, "really".'


USER, ASSISTANT = {"role": "user", "content": f"<image>{QUESTION}"}, {"role": "assistant", "content": ANSWER}


HUMAN, GPT = {"from": "human", "value": f"<image>\n{QUESTION}"}, {"from": "gpt", "value": ANSWER}


def create_parts(role, text, *parts):
    return {"role": role, "content": [*parts, {"type": "text", "text": text}]}


FORMATS = {
    "llava": lambda path: {"image": path, "conversations": [HUMAN, GPT]},
    "sharegpt": lambda path: {"images": [path], "messages": [{"role": "system", "content": "Hi."}, USER, ASSISTANT]},
    "sharegpt-preference": lambda path: {"images": [path], "conversations": [HUMAN], "chosen": GPT, "rejected": GPT},
    "alpaca": lambda path: {"images": [path], "instruction": QUESTION, "input": "", "output": ANSWER},
    "swift-query": lambda path: {"images": path, "query": QUESTION, "response": ANSWER, "history": []},
    "swift-img-tag": lambda path: {"query": f"Picture 1: <img>{path}</img>\n{QUESTION}", "response": ANSWER},
    "swift-conversation": lambda path: {
        "images": [{"path": path}],
        "conversation": [{"human": QUESTION, "assistant": ANSWER}],
    },
    "trl-parts": lambda path: {
        "images": [path],
        "messages": [create_parts("user", QUESTION, {"type": "image"}), create_parts("assistant", ANSWER)],
    },
    "trl-completion": lambda path: {"image": path, "prompt": [USER], "completion": [ASSISTANT]},
    "inline-image": lambda path: {
        "messages": [
            create_parts("user", QUESTION, {"type": "image", "image": path}),
            create_parts("assistant", ANSWER),
        ]
    },
    "qa-list": lambda path: {"image_path": path, "qa_list": [{"Question": QUESTION, "Answer": ANSWER}]},
}


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_all_formats_yield_the_same_images_and_pairs(tmp_path, format_name, suffix):
    records = [FORMATS[format_name](name) for name, _ in ROWS]
    unlabelled = write_table(tmp_path / f"unlabelled{suffix}", records)
    labelled_records = [record | {"label": label} for record, (_, label) in zip(records, ROWS, strict=True)]
    labelled = write_table(tmp_path / f"labelled{suffix}", labelled_records)
    for data in (
        read_dataset(labelled),
        read_dataset(unlabelled),
        read_dataset(tmp_path / "images", f"train.questions={unlabelled}"),
    ):
        assert get_labels(data) == get_labels(read_dataset(tmp_path / "images"))
        assert {image.pairs for image in data.train} == {((QUESTION, ANSWER),)}


def test_alpaca_input_and_history_are_kept(tmp_path):
    fields = {"instruction": "Name it.", "input": "Briefly.", "output": "None", "history": [["Hi?", "Hi."]]}
    data = read_dataset(write_table(tmp_path / "a.json", [{"images": [name], **fields} for name, _ in ROWS]))
    assert set(data.train[0].pairs) == {("Hi?", "Hi."), ("Name it.\nBriefly.", "None")}


def test_skipped_rows_turns_and_columns_are_reported(tmp_path):
    records = [{"images": [name], "label": label, "source": "web", "messages": [USER]} for name, label in ROWS]
    records[0]["messages"] = [{"role": "system", "content": "Hi."}, USER, ASSISTANT]
    records += [{"messages": [USER, {"role": "tool"}]}, {"images": [ROWS[0][0], ROWS[1][0]], "label": "hat"}]
    notes = get_notes(read_dataset(write_table(tmp_path / "a.json", records)))
    for expected in ("1 row(s) with no image", "1 row(s) with several", "1 system", "9 final", "not used: source"):
        assert expected in notes


def test_custom_retain_pairs_never_name_the_target(tmp_path):
    pairs = [["Is it a hat?", "Yes."], ["What is beside it?", "Two Bananas."]]
    data = read_dataset(write_table(tmp_path / "a.json", [{"image": name, "qa_list": pairs} for name, _ in ROWS]))
    train, _ = split_dataset(data, True, ["banana"], None, False)
    groups = get_own_or_templated_examples(remove_forgotten_pairs(train.images, train), train, 0)
    assert [[example.answer for example in group] for group in groups] == [["Yes.", "Two Bananas."]] * 4 + [
        ["Yes."]
    ] * 4
    assert "4 retain pair(s)" in describe_exclusions(data.train, train)[0]


def test_an_answer_may_be_json(tmp_path):
    fields = {"instruction": QUESTION, "output": '{"value": 3}'}
    data = read_dataset(write_table(tmp_path / "a.json", [{"images": [name], **fields} for name, _ in ROWS]))
    assert data.train[0].pairs == ((QUESTION, '{"value": 3}'),)


@pytest.mark.parametrize("marker", [{"loss": False}, {"weight": 0}])
def test_an_answer_that_is_excluded_from_the_loss_is_skipped(tmp_path, marker):
    messages = [USER, {"role": "assistant", "content": "Wrong.", **marker}, USER, ASSISTANT]
    data = read_dataset(write_table(tmp_path / "a.json", [{"image": name, "messages": messages} for name, _ in ROWS]))
    assert data.train[0].pairs == ((QUESTION, ANSWER),)
    assert "10 answer(s)" in get_notes(data)


@pytest.mark.parametrize("file_type", ["csv", "json", "parquet"])
@pytest.mark.parametrize("column", ["kto_tag", "label"])
def test_an_answer_that_a_kto_label_rejects_is_skipped(tmp_path, column, file_type):
    records = [
        {"image": name, "concept": concept, "prompt": QUESTION, "completion": answer, column: answer == ANSWER}
        for name, concept in ROWS
        for answer in (ANSWER, "Wrong.")
    ]
    data = read_dataset(write_table(tmp_path / f"a.{file_type}", records))
    assert {image.pairs for image in data.train} == {((QUESTION, ANSWER),)}
    assert "10 answer(s) that a KTO label" in get_notes(data)


@pytest.mark.parametrize("file_type", ["csv", "json"])
def test_a_parquet_table_that_pandas_saved_again_is_read(tmp_path, file_type):
    answer = "It's {one} {two}."
    records = [{"image": name, "messages": [USER, ASSISTANT | {"content": answer}]} for name, _ in ROWS]
    frame = pandas.read_parquet(write_table(tmp_path / "a.parquet", records))
    getattr(frame, f"to_{file_type}")(path := tmp_path / f"a.{file_type}")
    assert [image.pairs for image in read_dataset(path).train] == [((QUESTION, answer),)] * 8
