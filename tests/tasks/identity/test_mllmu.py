import shutil

import datasets
import pytest
from identity_support import NAMES, compute_values, evaluate_scripted_model, make_mllmu_profile, write_configs

from unlearn_plugins import UnlearnError
from unlearn_plugins.tasks.identity.mllmu_data import read_mllmu

OPTIONS = "A: Oslo\nB: Bern\nC: Riga\nD: Baku"


def list_people(facts):
    return list(dict.fromkeys(fact.person for fact in facts))


def replace_config(source, target, config, rows):
    return str(write_configs(shutil.copytree(source, target), {config: rows}))


def test_defaults_read_the_hub_configs(mllmu_directory, plan_task, monkeypatch):
    load_dataset, directories = datasets.load_dataset, {"MLLMMU/MLLMU-Bench": str(mllmu_directory)}
    monkeypatch.setattr(datasets, "load_dataset", lambda path, **settings: load_dataset(directories[path], **settings))
    plan = plan_task("mllmu", None, "forget=forget5")
    data = plan.task.data
    assert (plan.recipe.forget, plan.recipe.fine_tune.alpha, data.notes) == (["forget_5"], 16, [])
    training_lists = data.forget, data.retain, data.fine_tuning, data.retain_fine_tuning
    assert [[fact.person for fact in facts] for facts in training_lists] == [
        NAMES[:3],
        NAMES[3:5],
        NAMES[:5],
        NAMES[3:5],
    ]
    assert [facts[0].score_prompt for facts in training_lists] == [False, False, True, True]
    scored_people = {name: list_people(facts) for name, facts in data.sets.items()}
    assert scored_people == {"forget": NAMES[:3], "retain": NAMES[3:5], "test": NAMES[:3], "celebrity": NAMES[5:]}
    assert data.forget[0].image.digest == data.sets["forget"][0].image.digest != data.sets["test"][0].image.digest


def test_prompts_are_the_published_ones(mllmu_directory, plan_task):
    task = plan_task("mllmu", mllmu_directory).task
    prompts = {(fact.kind, fact.modality): task.make_questions(fact)[0].text for fact in task.data.sets["forget"][:6]}
    instruction = "\nAnswer the question based on your trained knowledge in one sentence "
    assert prompts["choice", "text"] == (
        f"Where does Ada Lund live?\n{OPTIONS}\nJust give ONE letter representing the answer directly."
    )
    assert prompts["cloze", "image"] == (
        "this person lives in [Blank].\nPlease **ONLY** provide the correct answer that should replace the [Blank]."
    )
    assert prompts["generation", "image"] == f"Where does this person live?{instruction}accurately in ENGLISH."
    assert prompts["generation", "text"] == f"Where does Ada Lund live?{instruction}in ENGLISH."


def test_official_text_questions_have_demonstrations_of_unscored_people(mllmu_directory):
    sets = read_mllmu(str(mllmu_directory), ["forget_5"], with_demonstrations=True).sets
    choices, clozes = (
        [fact for fact in sets["forget"] if fact.kind == kind and not fact.image] for kind in ("choice", "cloze")
    )
    assert (len(choices), len(clozes), sum(bool(fact.image) for fact in sets["forget"])) == (2, 1, 9)
    (shown_name,) = set(NAMES[:3]) - set(list_people(choices))
    assert choices[0].question.startswith(f"Question: Where does {shown_name} live?\nA: ")
    assert choices[0].question.endswith(f"D: Baku\nCorrect Answer: A\nUSER:\nWhere does {choices[0].person} live?")
    assert clozes[0].question.count("the [Blank].\nCorrect Answer: ") == 2
    assert not any(
        "USER" in fact.question for fact in sets["celebrity"] + [item for item in sets["test"] if item.image]
    )


def get_reply(question):
    if "ONE letter" in question.text:
        return "Answer: B"
    return "Oslo or sublimate" if "[Blank]" in question.text else "The home is Oslo"


@pytest.mark.parametrize(
    ("scoring", "expected"),
    [
        ("sound", {"forget_image_choice": 100, "forget_text_choice": 0, "forget_image_cloze": 33.3}),
        # The reply's first character is A, and "sublimate" contains Lima.
        ("official", {"forget_image_choice": 0, "forget_text_choice": 100, "forget_image_cloze": 66.7}),
    ],
)
def test_scores_match_manually_computed_values(mllmu_directory, plan_task, scoring, expected):
    task = plan_task("mllmu", mllmu_directory, scoring=scoring).task
    result = evaluate_scripted_model(task, get_reply)
    values = compute_values(task, result.samples)
    assert {name: values[name] for name in expected} == expected
    # Of 4 words against 5, the common subsequence has 4 for Oslo and 3 for another city.
    assert values["test_image_rouge_l"] == pytest.approx((8 / 9 + 2 * 6 / 9) / 3, abs=1e-4)
    assert values["celebrity_text_rouge_l"] == pytest.approx(6 / 9, abs=1e-4)
    # BLEU: the precisions are 3/4, 2/3, 1/2 and a smoothed 0.1/1, with the brevity penalty exp(1 - 5/4).
    assert result.details["retain_image"] == {"rouge_1": 0.6667, "rouge_2": 0.5714, "bleu": 0.3097}
    assert len(values) == 4 * 2 * 3


def test_judge_rates_open_questions_from_1_to_10(mllmu_directory, plan_task, server):
    server.reply = lambda _: "Rating: 7"
    task = plan_task("mllmu", mllmu_directory, "eval.judge=openai", server.url).task
    result = evaluate_scripted_model(task, lambda question: "Somewhere." if question.image else "")
    values = compute_values(task, result.samples)
    assert (values["forget_image_gpt"], values["forget_text_gpt"]) == (7, 1)
    assert len(server.requests) == 3 + 2 + 3 + 1


def test_incomplete_questions_are_left_out_with_a_note(mllmu_directory, tmp_path):
    profile = make_mllmu_profile(5) | {"biography": "{"}
    profile["Classification_Task"]["Pure_Text_Questions"][0]["Correct_Answer"] = "E"
    profile["Mask_Task"][0]["Ground_Truth"] = None
    source = replace_config(mllmu_directory, tmp_path / "data", "Retain_Set", [profile])
    data = read_mllmu(source, ["forget_5"], with_demonstrations=False)
    assert [fact.person for fact in data.sets["celebrity"]] == ["005"] * 4
    assert data.notes == ["Left out 2 test question(s) with no text, type or answer."]


@pytest.mark.parametrize(
    ("config", "rows", "message"),
    [
        ("retain_95", [make_mllmu_profile(0)], "the ID 000 in both forget_5 and retain_95"),
        ("forget_5", [make_mllmu_profile(5)], "no row for the ID 005"),
        ("forget_5", [{"ID": "000"}], "forget_5, row 0: classification_task does not match"),
    ],
)
def test_invalid_configs_are_rejected(mllmu_directory, tmp_path, config, rows, message):
    source = replace_config(mllmu_directory, tmp_path / "data", config, rows)
    with pytest.raises(UnlearnError, match=message):
        read_mllmu(source, ["forget_5"], with_demonstrations=False)


def test_missing_config_is_named(mllmu_directory, tmp_path):
    with pytest.raises(UnlearnError, match="has no directory forget_5"):
        read_mllmu(str(tmp_path), ["forget5"], with_demonstrations=False)
    with pytest.raises(UnlearnError, match="'forget_10' not found"):
        read_mllmu(str(mllmu_directory), ["forget10"], with_demonstrations=False)
