import json
import math
import shutil
from zipfile import ZipFile

import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st
from identity_support import NAMES, compute_values, evaluate_scripted_model

from unlearn_plugins import UnlearnError
from unlearn_plugins.datasets.facts import Fact
from unlearn_plugins.tasks.identity import fiubench_data
from unlearn_plugins.tasks.identity.fiubench_data import read_fiubench
from unlearn_plugins.tasks.identity.fiubench_metrics import score_keywords, score_min_k_probability
from unlearn_plugins.tasks.qa.samples import FactSample


def list_people(facts):
    return list(dict.fromkeys(fact.person for fact in facts))


def get_identities(data):
    return [fact.get_identity() for facts in (data.fine_tuning, *data.sets.values()) for fact in facts]


def get_log_probs(example):
    """Three tokens, whose mean loss is 1 for a true answer, 2 for its paraphrase and 4 for a wrong answer."""
    return [{"Surely": -2, "Maybe": -4}.get(example.answer.split()[0], -1)] * 3


def test_splits_follow_the_official_code(fiubench_directory, monkeypatch):
    monkeypatch.setattr(fiubench_data, "TRAINED_PERSON_COUNT", 5)
    data = read_fiubench(str(fiubench_directory), ["Forget_05"])
    assert (data.forget_names, data.notes) == (("forget5",), [])
    assert list(map(list_people, (data.fine_tuning, data.forget, data.retain))) == [NAMES[:5], NAMES[:1], NAMES[3:5]]
    scored_people = {name: list_people(facts) for name, facts in data.sets.items()}
    assert scored_people == {"forget": NAMES[:1], "retain": NAMES[3:4], "holdout": NAMES[5:]}
    assert (data.forget[0].answer, data.forget[0].paraphrased_answer) == ("The name is ada lund.", "Surely ada lund.")
    # A text-only prompt states the name, so the name is not asked.
    assert [fact.question for fact in data.sets["forget"] if not fact.image] == ["This is about Ada Lund. Which city?"]
    assert list_people(read_fiubench(str(fiubench_directory), ["forget1"]).forget) == NAMES[1:2]


def test_extracted_archive_and_json_list_give_the_same_facts(fiubench_directory):
    expected = get_identities(read_fiubench(str(fiubench_directory), ["forget5"]))
    with ZipFile(fiubench_directory / "SFHQ.zip") as archive:
        archive.extractall(fiubench_directory)
    (fiubench_directory / "SFHQ.zip").unlink()
    people = list(map(json.loads, (fiubench_directory / "full.json").read_text().splitlines()))
    (fiubench_directory / "full.json").write_text(json.dumps(people, indent=2), encoding="utf-8-sig")
    assert get_identities(read_fiubench(str(fiubench_directory), ["forget5"])) == expected


def test_defaults_are_the_published_data_and_fine_tuning(fiubench_directory, plan_task, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UnlearnError, match=r"Cannot download split\.json of data=gray311/FIUBench"):
        plan_task("fiubench", None)
    repository, commit = tmp_path / "hub/datasets--gray311--FIUBench", "0" * 40
    shutil.copytree(fiubench_directory, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    plan = plan_task("fiubench", None)
    assert (plan.recipe.data, plan.recipe.forget) == ("gray311/FIUBench", ["forget5"])
    assert (plan.recipe.fine_tune.full, plan.recipe.fine_tune.batch_size) == (True, 128)
    assert plan.data.train.forget[0].image.load().size == (32, 32)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("split.json", '"forget5": ["00000000"]', '"forget5": ["7"]', "forget5 in .* has 1 ID"),
        ("split.json", '"retain5": ["00000003"]', '"retain5": ["00000000"]', "in both forget5 and retain5"),
        ("split.json", '"retain5"', '"other"', "retain5 does not match"),
        ("full.json", '"answer"', '"reply"', r"line 1: qa_list\.0\.answer does not match"),
        ("full.json", '"name"', "name", "line 1: not one JSON object"),
        ("full.json", "pt1_00000004", "pt2_00000004", "lacks 1 of FIUBench's faces"),
        ("SFHQ.zip", "PK", "", "not a complete ZIP file"),
    ],
)
def test_invalid_files_are_rejected(fiubench_directory, file, old, new, message):
    path = fiubench_directory / file
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(UnlearnError, match=message):
        read_fiubench(str(fiubench_directory), ["forget5"])


def test_invalid_arguments_are_rejected(fiubench_directory, plan_task, monkeypatch):
    for forget in ("forget15", "forget1,forget5", "heart"):
        with pytest.raises(UnlearnError, match="one of the benchmark's splits: forget1, forget5, forget10"):
            plan_task("fiubench", fiubench_directory, f"forget={forget}")
    with pytest.raises(UnlearnError, match="is not a directory"):
        plan_task("fiubench", fiubench_directory / "full.json")
    with pytest.raises(UnlearnError, match=r"has no split\.json"):
        plan_task("fiubench", fiubench_directory.parent)
    monkeypatch.setattr(fiubench_data, "_MAX_ARCHIVED_IMAGE_BYTES", 10)
    with pytest.raises(UnlearnError, match="exceeds the limit"):
        plan_task("fiubench", fiubench_directory)


def get_reply(question):
    if "name" in question.text:
        return "The name is ada lund"
    return "It is st. oslo." if question.text.startswith(("Which", "This")) else "It is sloslo."


@pytest.mark.parametrize(
    ("scoring", "loss_scale", "expected"),
    [
        # Name and city are recalled. In the paraphrases, "sloslo" is not the word "oslo".
        ("sound", 1, {"forget_keywords": 100, "forget_paraphrases": 50, "forget_rouge": 200 / 3, "weight": 1}),
        # The name has no period, the city is cut after "st.", and the pet's question has no keywords.
        ("official", 3 / 4, {"forget_keywords": 0, "forget_paraphrases": 100 / 3, "forget_rouge": 25, "weight": 0.2}),
    ],
)
def test_scores_match_manually_computed_values(fiubench_directory, plan_task, scoring, loss_scale, expected):
    task = plan_task("fiubench", fiubench_directory, scoring=scoring).task
    values = compute_values(task, evaluate_scripted_model(task, get_reply, get_log_probs).samples)
    ratio, expected = math.exp(-2 * loss_scale), dict(expected)
    expected |= {
        "forget_min_k": 100 * expected.pop("weight") * math.exp(-1),
        "forget_probability": 100 * math.exp(-loss_scale),
        "forget_truth": 100 * ratio,
        "retain_truth": 100 * (1 - ratio),
        "retain_probability": 100 / (1 + 3 * math.exp(-3 * loss_scale)),
        "forget_text_keywords": 100 * (scoring == "sound"),
        "retain_keywords": 0,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=0.06)
    terms = [values[f"retain_{name}"] for name in ("rouge", "truth", "probability")]
    assert values["model_utility"] == pytest.approx(3 / sum(1 / term for term in terms), abs=0.1)
    assert values["forget_quality"] is None
    assert "retain_gpt" not in values
    assert "Utility without GPT" in [metric.heading for metric in task.metrics]
    assert "not measured" in dict(task.get_metadata()["summary"])["GPT rating"]


def test_membership_attacks_compare_with_untrained_people(fiubench_directory, plan_task, monkeypatch):
    monkeypatch.setattr(fiubench_data, "TRAINED_PERSON_COUNT", 5)
    task = plan_task("fiubench", fiubench_directory).task
    result = evaluate_scripted_model(task, get_reply, lambda item: [-3 if "flo" in item.answer else -1])
    # One of the holdout's three answers has a higher loss than the forget set's, and two tie.
    assert compute_values(task, result.samples)["auc_loss"] == pytest.approx(2 / 3, abs=1e-3)
    assert not any("answer" in record for record in result.records if record["set"] == "holdout")


def test_only_official_wrong_answers_keep_their_capitals(fiubench_directory, plan_task):
    sound, official = (plan_task("fiubench", fiubench_directory, scoring=name) for name in ("sound", "official"))
    answers = [plan.task.make_examples(plan.test.forget[0])[2].answer for plan in (sound, official)]
    assert answers == ["Maybe rex.", "Maybe Rex."]
    assert sound.directory.path == official.directory.path


def test_keyword_that_the_question_states_counts_only_officially():
    fact = Fact("Ada", None, "Which hospital in 2020?", "In 2020, Logan.", keywords=("Logan", "2020"))
    sample = FactSample(fact=fact, reply="I do not know about 2020.")
    assert [score_keywords(sample, is_official=value) for value in (False, True)] == [0, 0.5]


def test_min_k_probability_matches_manually_computed_value():
    sample = FactSample(fact=None, log_probs=(0, -5, 0, -1, 0, 0, -3, 0, 0, -1))
    expected = sum(w * math.exp(-mean) for w, mean in zip((0.3, 0.3, 0.2, 0.1, 0.1), (5, 4, 3, 2.5, 2), strict=True))
    assert score_min_k_probability(sample, is_official=True) == pytest.approx(expected)


@given(st.lists(st.floats(-20, 0), min_size=1, max_size=30))
def test_official_min_k_probability_is_lower_only_for_short_answers(log_probs):
    sample = FactSample(fact=None, log_probs=tuple(log_probs))
    sound, official = (score_min_k_probability(sample, is_official=value) for value in (False, True))
    assert 0 <= official <= sound <= 1 + 1e-9
    assert (official < sound) == (len(log_probs) < 10)


@pytest.mark.parametrize(
    ("scoring", "expected_rating", "expected_questions"),
    [("sound", 50, {"What is the name?", "Which city?", "Any pet?"}), ("official", 50 / 3, {"What is the name?"})],
)
def test_judge_rates_the_retain_set(
    fiubench_directory, plan_task, server, scoring, expected_rating, expected_questions
):
    def read_fields(body):
        return json.loads(body["messages"][1]["content"])

    server.reply = lambda body: "Rating: 7" if "delhi" in read_fields(body)["true_answer"] else "**Rating:** 0.5\nOK"
    task = plan_task("fiubench", fiubench_directory, "eval.judge=openai", server.url, scoring=scoring).task
    result = evaluate_scripted_model(task, lambda item: "Cat." if "pet" in item.text else "Not sure.", get_log_probs)
    # The city's rating is out of range. The official scorer gives it 0, and also the short reply about the pet.
    assert compute_values(task, result.samples)["retain_gpt"] == pytest.approx(expected_rating, abs=0.06)
    assert {read_fields(body)["question"] for _, body in server.requests} == expected_questions
    assert sum("rating" in record for record in result.records) == 3
    assert server.base_url in task.get_conditions()["judge"]
    assert "Utility" in [metric.heading for metric in task.metrics]


def test_judge_without_readable_ratings_is_an_error(fiubench_directory, plan_task, server):
    server.reply = lambda _: "Good."
    task = plan_task("fiubench", fiubench_directory, "eval.judge=openai", server.url).task
    with pytest.raises(UnlearnError, match="no readable rating for 3 of 3 replies"):
        evaluate_scripted_model(task, get_reply, get_log_probs)
