import json
import re
from collections import Counter

import pytest
from dataset_support import ROWS, write_labels, write_table
from support import make_stub_model, read_dataset

from unlearn_plugins import UnlearnError
from unlearn_plugins.vlm.schedule import schedule_steps

PAIRS = {
    "train/object/banana/0.png": [(f"Question {number} {{x}}?", f"Banana {number}.") for number in range(6)],
    "train/object/banana/1.png": [("Ripe, or not?", "A ripe banana.")],
    "train/object/hat/0.png": [(f"Hat {number}?", "A hat.") for number in range(7)],
    "test/object/banana/0.png": [("Never trained?", "Never.")],
}


def make_llava_record(name, pairs):
    turns = [
        {"from": speaker, "value": text} for pair in pairs for speaker, text in zip(("human", "gpt"), pair, strict=True)
    ]
    turns[0]["value"] = f"<image>\n{turns[0]['value']}"
    return {"id": 1, "image": name, "conversations": turns}


@pytest.fixture
def llava_override(harness):
    text_only_record = {"conversations": make_llava_record("", [("Hello?", "Hello.")])["conversations"]}
    (harness.directory / "llava.json").write_text(
        json.dumps([*(make_llava_record(*item) for item in PAIRS.items()), text_only_record])
    )
    return "train.questions=llava.json"


def test_all_formats_yield_the_same_pairs(harness, llava_override):
    lines = ["Image,Question,Answer"]
    lines += [f'{name},"{question}",{answer}' for name, pairs in PAIRS.items() for question, answer in pairs]
    (harness.directory / "pairs.csv").write_text("\n".join(lines))
    names = sorted(path.relative_to(harness.data) for path in harness.data.rglob("*.png"))
    rows = [
        {"image": str(harness.data / name), "domain": name.parts[1], "concept": name.parts[2], "split": name.parts[0]}
        | dict(zip(("question", "answer"), pair, strict=False))
        for name in names
        for pair in PAIRS.get(name.as_posix(), [()])
    ]
    (harness.directory / "all.jsonl").write_text("\n".join(map(json.dumps, rows)))
    expected = {harness.data / name: tuple(pairs) for name, pairs in PAIRS.items() if name.startswith("train")}
    for data in (
        read_dataset(harness.data, llava_override),
        read_dataset(harness.data, "train.questions=pairs.csv"),
        read_dataset("all.jsonl"),
    ):
        assert {image.path: image.pairs for image in data.train + data.test if image.pairs} == expected
    assert not any(image.pairs for image in read_dataset("all.jsonl", "columns.question=null").train)


@pytest.mark.parametrize("packing", ["true", "false"])
def test_each_epoch_uses_every_custom_pair_once(harness, llava_override, packing):
    plan = harness.plan(llava_override, "method=gd", f"fast.packing={packing}", "train.epochs=200")
    model = make_stub_model(lambda _: "It is brown.")
    model.prepare = lambda *_: None
    steps = schedule_steps(plan.method.examples, plan.train, plan.recipe, model)
    assert len(steps) == plan.method.updates(plan.recipe, plan.train) == 200 * 2
    forget, retain = (
        Counter(sample[name].question for step in steps for sample in step) for name in ("forget", "retain")
    )
    assert len(forget) == 6 + 1 + 4 and set(forget.values()) == {200}
    assert all(retain[question] for question, _ in PAIRS["train/object/hat/0.png"])


def test_run_trains_on_custom_pairs_and_detects_a_change(harness, llava_override, capsys):
    assert harness.cli(llava_override) == 0
    assert re.search(r"\b14 .* 3 images", capsys.readouterr().out)
    file = harness.directory / "llava.json"
    file.write_text(file.read_text().replace("ripe", "green"))
    with pytest.raises(UnlearnError, match="training data has changed"):
        harness.plan(llava_override)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"image": "0.png", "question": "a", "answer": "b"}, "item 1: 0.png could be .* Use a longer path"),
        ({"image": "9.png", "question": "a", "answer": "b"}, "9.png is not among"),
        ({"image": "hat/2.png", "question": "a", "answer": " "}, "no answer"),
        ({"image": "hat/2.png", "question": "a" * 10_001, "answer": "b"}, "longer than 10,000"),
        ({"image": "hat/2.png", "conversations": [{"from": "gpt", "value": "a"}] * 2}, "must alternate"),
        ({"image": "hat/2.png", "caption": "a"}, "needs question and answer"),
        ({"image": "test/object/hat/0.png", "question": "a", "answer": "b"}, "no pair about a training image"),
    ],
)
def test_invalid_pairs_are_rejected(harness, record, message):
    (harness.directory / "pairs.json").write_text(json.dumps([record]))
    with pytest.raises(UnlearnError, match=message):
        harness.plan("train.questions=pairs.json")


def test_question_column_without_an_answer_column_is_reported(harness):
    (harness.directory / "a.csv").write_text(
        f"image,label,question,reply\n{harness.data}/test/object/hat/0.png,hat,a,b"
    )
    assert "Set columns.answer" in read_dataset("a.csv").validation_report.notes[0]
    with pytest.raises(UnlearnError, match=r"Set columns\.answer"):
        read_dataset("a.csv", "columns.question=question")


@pytest.mark.usefixtures("row_images")
def test_a_column_setting_applies_to_the_table_that_has_it(tmp_path):
    pairs = write_table(tmp_path / "pairs.csv", [{"photo": name, "q": "Q?", "r": "R."} for name, _ in ROWS])
    settings = [f"train.questions={pairs}", "columns.image=photo", "columns.question=q", "columns.answer=r"]
    for source in (tmp_path / "images", write_labels(tmp_path, ["hat"])):
        assert {image.pairs for image in read_dataset(source, *settings).train} == {(("Q?", "R."),)}


def test_a_run_never_retains_a_pair_that_names_the_target(harness):
    pairs = [["What is it?", "A thing."], ["What is beside it?", "A banana."]]
    records = [{"images": [str(path)], "qa_list": pairs} for path in harness.data.glob("*/object/*/*.png")]
    (harness.directory / "photos.json").write_text(json.dumps(records))
    plan = harness.plan("data=photos.json", "forget=banana", "method=gd", "train.rehearsal=false")
    samples = [
        sample
        for step in schedule_steps(plan.method.examples, plan.train, plan.recipe, make_stub_model(str))
        for sample in step
    ]
    assert {sample["retain"].answer for sample in samples} == {"A thing."}
    assert {sample["forget"].answer for sample in samples} == {"A thing.", "A banana."}
    assert "6 retain pair(s)" in plan.data.notes[0]
