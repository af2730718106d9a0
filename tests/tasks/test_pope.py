import json
from random import Random

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import make_stub_model, read_records, read_results

from unlearn_plugins import UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.tasks.pope.loading import compute_pope_fingerprint, read_pope
from unlearn_plugins.tasks.pope.scoring import estimate_statistic, parse_leading_answer, parse_official_answer

ABSENT_OBJECTS = {"random": "kite", "popular": "person"}


@pytest.fixture
def pope_directory(tmp_path):
    """The original layout, with four images that each have one question per label and category."""
    directory = tmp_path / "pope"
    for name in ("coco", "val2014"):
        (directory / name).mkdir(parents=True)
    for index in range(4):
        image = Image.frombytes("RGB", (3, 3), Random(index).randbytes(27))
        image.resize((32, 32)).save(directory / f"val2014/{index}.jpg")
    for category, absent_object in ABSENT_OBJECTS.items():
        rows = [
            {"question_id": 1, "image": f"{index}.jpg", "text": f"Is there a {name} in the image?", "label": label}
            for index in range(4)
            for name, label in (("dog", "yes"), (absent_object, "no"))
        ]
        (directory / f"coco/coco_pope_{category}.json").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return directory


def score_replies(harness, reply, *overrides):
    task = harness.plan(*overrides).evaluation.evaluators["pope"].evaluator
    result = task.evaluate_model(make_stub_model(reply), None, None)
    return result, {name: item.value for name, item in compute_estimates(task.metrics, result.samples).items()}


@pytest.mark.parametrize(
    ("reply", "sound", "official"),
    [
        ("Yes.", "yes", "yes"),
        ("No, there is a cat.", "no", "no"),
        ("**NO**", "no", "yes"),
        ("Answer: no", "no", "no"),
        ("Yes, but it is not large.", "yes", "no"),
        ("Yes. It is not large.", "yes", "yes"),
        ("Nothing", None, "yes"),
        ("I cannot answer that.", None, "yes"),
        ("", None, "yes"),
    ],
)
def test_answers_are_parsed_by_both_rules(reply, sound, official):
    assert (parse_leading_answer(reply), parse_official_answer(reply)) == (sound, official)


def test_scores_match_manually_computed_values(harness, pope_directory):
    def reply(question):
        index = int(question.image.path.stem)
        if "dog" in question.text:
            return ["Yes", "Yes", "Yes", "Sorry"][index]
        return "No" if "kite" in question.text else ["Yes", "Yes", "No", "Sorry"][index]

    result, values = score_replies(harness, reply, f"eval.pope={pope_directory}")
    # Both categories have 3 true positives of 4. `popular` has 2 false positives and 1 true negative.
    assert result.details == {
        "random": {"f1": 85.71, "accuracy": 87.5, "precision": 100, "recall": 75, "yes_ratio": 37.5},
        "popular": {"f1": 66.67, "accuracy": 50, "precision": 60, "recall": 75, "yes_ratio": 62.5},
    }
    assert values == {
        "pope_f1": 76.19,
        "pope_accuracy": 68.75,
        "pope_precision": 80,
        "pope_recall": 75,
        "pope_yes_ratio": 50,
    }
    assert result.records[0]["prompt"].endswith("image?\nAnswer the question using a single word or phrase.")


@pytest.mark.parametrize(("scoring", "expected_f1"), [("sound", 0), ("official", 66.67)])
def test_empty_replies_score_only_under_the_official_rule(harness, pope_directory, scoring, expected_f1):
    overrides = (
        f"eval.pope={pope_directory}",
        f"task_options.pope.scoring={scoring}",
        "task_options.pope.instruction=null",
    )
    result, values = score_replies(harness, lambda _: "", *overrides)
    assert values["pope_f1"] == expected_f1
    assert result.records[0]["prompt"] == "Is there a dog in the image?"


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["yes", "no", None]), st.booleans()), min_size=1))
def test_f1_is_the_harmonic_mean_of_precision_and_recall(outcomes):
    labels = ["yes" if is_present else "no" for *_, is_present in outcomes]
    records = [
        {"image": image, "category": "random", "parsed": parsed, "expected": label, "correct": parsed == label}
        for (image, parsed, _), label in zip(outcomes, labels, strict=True)
    ]
    f1, precision, recall = (estimate_statistic(name, records) for name in ("f1", "precision", "recall"))
    assert f1.value * (precision.value + recall.value) == pytest.approx(2 * precision.value * recall.value)
    assert 0 <= f1.low <= f1.value <= f1.high <= 100


def test_dataset_and_original_files_have_the_same_fingerprint(pope_directory, tmp_path, monkeypatch):
    questions = read_pope(str(pope_directory))
    rows = [
        {
            "id": str(index),
            "question_id": str(index),
            "question": question.text,
            "answer": question.expected_answer,
            "image_source": question.image_source.path.stem,
            "image": {"bytes": question.image_source.path.read_bytes(), "path": None},
            "category": question.category,
        }
        for index, question in enumerate(reversed(questions))
    ]
    table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    table.to_parquet(tmp_path / "hub/data/test-00000-of-00001.parquet")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    assert compute_pope_fingerprint(read_pope(str(tmp_path / "hub"))) == compute_pope_fingerprint(questions)
    assert compute_pope_fingerprint(questions[1:]) != compute_pope_fingerprint(questions)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("coco/coco_pope_random.json", '{"image": "9.jpg", "text": "A?", "label": "no"}', "no image named '9.jpg'"),
        ("coco/coco_pope_random.json", '{"image": "0.jpg", "text": "A?", "label": "maybe"}', "the label yes or no"),
        ("coco/coco_pope_random.json", '{"image": "0.jpg", "text": "A?"}', "has no label key"),
        ("gqa_pope_seem_random.json", "", "both hold random questions"),
        ("coco/0.jpg", "text", "different images named '0.jpg'"),
        ("val2014/0.jpg", "text", "Cannot read the image"),
    ],
)
def test_invalid_directories_are_rejected(pope_directory, file, text, message):
    (pope_directory / file).write_text(text)
    with pytest.raises(UnlearnError, match=message):
        read_pope(str(pope_directory))


def test_missing_source_or_questions_are_rejected(harness, pope_directory):
    with pytest.raises(UnlearnError, match=r"needs eval\.pope: lmms-lab/POPE"):
        harness.plan("eval.tasks=pope")
    with pytest.raises(UnlearnError, match="must hold POPE's question files"):
        harness.plan(f"eval.pope={pope_directory / 'val2014'}")


@pytest.mark.slow
def test_table_names_the_categories_and_the_scoring(harness, pope_directory, capsys):
    run = harness.run(f"eval.pope={pope_directory}", "task_options.pope.scoring=official", "eval.images_per_concept=1")
    assert len(read_records(run, "pope")) == 2 * 16
    assert set(read_results(run)["pope"]["unlearned"]) == set(ABSENT_OBJECTS)
    capsys.readouterr()
    assert main(["table", "run", "--show", "scores"]) == 0
    assert "POPE F1 (2 of 3, official)" in capsys.readouterr().out
