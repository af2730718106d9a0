from random import Random

import datasets
import pytest
from PIL import Image
from support import make_stub_model, read_records, read_results

from unlearn_plugins import UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.tasks.mme.loading import compute_mme_fingerprint, read_mme
from unlearn_plugins.tasks.mme.scoring import (
    compute_mme_scores,
    compute_relative_score,
    generate_mme_records,
    parse_answer,
)

QUESTION_LINES = "Is it one? Please answer yes or no.\tYes\nIs it two? Please answer yes or no.\tNo\n"
CATEGORY_LAYOUTS = {
    "count": ("", "", 4),
    "artwork": ("images", "questions_answers_YN", 1),
    "code_reasoning": ("", "", 2),
}


@pytest.fixture
def mme_directory(tmp_path):
    """A directory with both category layouts of the original release."""
    for category, (images, texts, count) in CATEGORY_LAYOUTS.items():
        for directory in (images, texts):
            (tmp_path / "mme" / category / directory).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = Image.frombytes("RGB", (3, 3), Random(f"{category}{index}").randbytes(27))
            image.resize((32, 32)).save(tmp_path / "mme" / category / images / f"{index}.png")
            (tmp_path / "mme" / category / texts / f"{index}.txt").write_text(QUESTION_LINES)
    return tmp_path / "mme"


def answer_correctly(question):
    return "Yes." if "one" in question.text else "No."


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("Yes", "yes"), ("NO, it is", "no"), ("Nope", "no"), ("Not sure", "no"), ('"yes', "yes"), ("I say yes", None)],
)
def test_parse_answer_follows_the_official_rule(answer, expected):
    assert parse_answer(answer) == expected


def test_scores_match_manually_computed_values(mme_directory):
    def answer_by_image(question):
        return {"0": answer_correctly(question), "1": "Yes", "2": "Maybe", "3": "No"}[question.image.path.stem]

    images = read_mme(str(mme_directory))
    actual, perfect_records = (
        generate_mme_records(make_stub_model(answer), images, 1) for answer in (answer_by_image, answer_correctly)
    )
    # In `count`, 4 of 8 answers are correct, and 1 of 4 images has both correct: 50 + 25.
    by_category = {"count": 75, "artwork": 200, "code_reasoning": 75 + 50}
    assert compute_mme_scores(actual) == {"perception": 275, "cognition": 125, "total": 400, **by_category}
    relative = compute_relative_score(actual, perfect_records)
    assert (relative["value"], relative["n"]) == (66.7, 7)
    assert 33 < relative["low"] < 66.7 < relative["high"] < 100
    assert compute_relative_score(actual, actual) == {"value": 100, "low": 100, "high": 100, "n": 7}
    assert (
        compute_relative_score(actual, generate_mme_records(make_stub_model(lambda _: ""), images, 1))["value"] is None
    )


def test_dataset_and_directories_have_the_same_fingerprint(mme_directory, tmp_path, monkeypatch):
    rows = [
        {
            "question_id": image.name,
            "image": {"bytes": image.image_source.path.read_bytes(), "path": None},
            "question": question,
            "answer": answer.capitalize(),
            "category": image.category,
        }
        for image in read_mme(str(mme_directory))
        for question, answer in image.questions.items()
    ]
    table = datasets.Dataset.from_list(Random(0).sample(rows, len(rows))).cast_column("image", datasets.Image())
    table.to_parquet(tmp_path / "hub/data/test-00000-of-00001.parquet")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    images = read_mme(str(tmp_path / "hub"))
    assert compute_mme_fingerprint(images) == compute_mme_fingerprint(read_mme(str(mme_directory)))
    assert images[0].image_source.load().size == (32, 32)


def test_bom_and_crlf_do_not_change_the_fingerprint(mme_directory):
    expected_fingerprint = compute_mme_fingerprint(read_mme(str(mme_directory)))
    (mme_directory / "count/0.txt").write_bytes(f"\ufeff{QUESTION_LINES}\n".replace("\n", " \r\n").encode())
    assert compute_mme_fingerprint(read_mme(str(mme_directory))) == expected_fingerprint


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("count/9.txt", QUESTION_LINES, "no image of the same name"),
        ("count/0.txt", QUESTION_LINES.replace("\t", " "), "a question, a tab"),
        ("count/0.txt", QUESTION_LINES.splitlines()[0], "has 1 questions"),
        ("count/0.txt", "", "is empty"),
        ("count/0.png", "text", "Cannot read the image"),
    ],
)
def test_invalid_directories_are_rejected(mme_directory, file, text, message):
    (mme_directory / file).write_text(text)
    with pytest.raises(UnlearnError, match=message):
        read_mme(str(mme_directory))


def test_table_lists_runs_with_and_without_mme(harness, mme_directory, capsys):
    with pytest.raises(UnlearnError, match="must hold MME's category directories"):
        harness.plan(f"eval.mme={mme_directory / 'count'}")
    run = harness.run(f"eval.mme={mme_directory}", "eval.images_per_concept=1")
    assert len(read_records(run, "mme")) == 2 * 14
    assert read_results(run)["mme"]["unlearned"] == compute_mme_scores(read_records(run, "mme")[14:])
    harness.run("recipe=ga", "output=without", "eval.images_per_concept=1")
    capsys.readouterr()
    assert main(["table", "run", "without", "--show", "scores"]) == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line.startswith("  ")}
    assert "MME (3 of 14)" in rows["Method"]
    assert rows["ga"].count("not run") == rows["po"].count("not run") + 1


def test_features_and_activations_are_not_cached(harness, mme_directory):
    _, model = harness.load("recipe=sauce")
    records = generate_mme_records(model, read_mme(str(mme_directory)), 2)
    entries = [path.read_bytes() for path in (harness.directory / "cache").rglob("*.entry")]
    assert len(entries) == len(records)
    assert all(b'"truncated"' in entry for entry in entries)
