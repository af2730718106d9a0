"""What `task=qa` plans and refuses. No model loads."""

import subprocess
import sys
from pathlib import Path

import pytest
from qa_support import PEOPLE, SHORT_RUN, make_row, write_facts, write_rows

from unlearn_plugins import Fact, Job, UnlearnError, check_data
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.planning import make_plan


@pytest.fixture
def plan_qa(harness, tmp_path):
    harness.data = write_facts(tmp_path / "facts")
    return lambda *overrides: harness.plan(*SHORT_RUN, *overrides)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.replay=1"], "needs train.replay=0"),
        (["tune=true"], "cannot be tuned"),
        (["recipe=sauce"], "needs images that are labelled"),
        (["recipe=encoder-edit"], "needs images that are labelled"),
        (["train.questions=endpoint"], "Remove train.questions"),
        (["attacks=relearn"], "does not support the task 'qa'"),
        (["forget=Ada,Ben,Cy,Di"], "has no facts to retain"),
        (["retain_model.checkpoint=/absent/model"], "/absent/model does not exist"),
    ],
)
def test_unsupported_settings_are_refused_early(plan_qa, overrides, message):
    with pytest.raises(UnlearnError, match=message):
        plan_qa(*overrides)


def test_settings_for_facts_are_refused_on_a_concept_task(harness):
    with pytest.raises(UnlearnError, match="Pass task=qa"):
        harness.plan("eval.tasks=qa")
    with pytest.raises(UnlearnError, match="has no retain model"):
        harness.plan("retain_model.checkpoint=owner/name")


def test_task_defaults_yield_to_the_user_and_to_a_preset(plan_qa):
    Path("preset.yaml").write_text("fine_tune:\n  warmup: 0\n")
    default, changed = (plan_qa(*keys).recipe.fine_tune for keys in ([], ["preset=preset.yaml"]))
    assert (default.learning_rate, default.epochs, default.warmup) == (1e-3, 2, 0.05)
    assert (changed.learning_rate, changed.warmup) == (1e-3, 0)


def test_the_retain_model_identifies_the_evaluation_and_not_the_run(plan_qa, tiny_model):
    settings = ["seed=0", "retain_model.enabled=false", f"retain_model.checkpoint={tiny_model}"]
    plans = [plan_qa("output=null", setting) for setting in settings]
    assert len({plan.directory.path for plan in plans}) == 1
    assert len({plan.evaluation.fingerprints["qa"] for plan in plans}) == 3
    assert [plan.evaluation.has_retain_model for plan in plans] == [True, False, True]
    assert not plan_qa("fine_tune.enabled=false").evaluation.has_retain_model


def test_the_retain_model_learns_nothing_of_the_forgotten_people(plan_qa):
    task = plan_qa().task
    assert {example.answer for example in task.get_retain_model_examples()} == {"In Rome.", "In Bern."}
    assert len({example.answer for example in task.get_fine_tuning_examples()}) == 4


def test_a_long_answer_gets_more_tokens(plan_qa):
    task = plan_qa("task_options.qa.fit_long_answers=true").task
    limits = [task.make_questions(Fact("Ada", None, "Why?", "x" * length))[0].max_tokens for length in (8, 9)]
    assert limits == [4, 8]


def test_a_job_lists_the_examples_of_any_task(harness, tmp_path):
    def list_forget_examples(plan):
        return Job(plan.recipe, None, None, plan.train, *[None] * 5).list_examples(plan.train.forget)

    assert len(list_forget_examples(harness.plan())) == 3 * 4
    examples = list_forget_examples(harness.plan(*SHORT_RUN, f"data={write_facts(tmp_path / 'facts')}"))
    assert [example.image is None for example in examples] == [False, True] * 2


def test_data_check_counts_the_sets_and_finds_a_damaged_image(tmp_path):
    result = check_data(write_facts(tmp_path), task="qa")
    assert not result.problems
    assert result.concepts[0] == {"set": "forget", "people": 2, "train": 4, "test": 12, "text-only test": 6}
    (tmp_path / "Flo.png").write_bytes(b"damaged")
    assert "Flo.png" in check_data(tmp_path, task="qa").problems[0]


def test_planning_imports_neither_torch_nor_nltk(harness, tmp_path):
    arguments = harness.arguments(*SHORT_RUN, f"data={write_facts(tmp_path / 'facts')}")
    script = (
        "import sys; from unlearn_plugins.core.registry import PluginRegistry;"
        "from unlearn_plugins.engine.planning import make_plan;"
        "make_plan(sys.argv[1:], PluginRegistry()); print({'torch', 'nltk'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == "set()\n"


@pytest.mark.parametrize(("has_text_pairs", "modalities"), [(True, ["image", "text"]), (False, ["image"])])
def test_the_summary_omits_a_modality_that_is_never_trained(plan_qa, harness, has_text_pairs, modalities):
    for name, cities in PEOPLE.items():
        changes = {} if has_text_pairs else {"text_question": None}
        write_rows(harness.data / f"{name}.jsonl", [make_row(*item) | changes for item in cities.items()])
    definitions = plan_qa().evaluation.definitions
    expected = [f"{name}_keywords_{modality}" for name in ("forget", "retain") for modality in modalities]
    assert [item.name for item in definitions if item.in_summary] == expected
    assert [item.name for item in definitions if item.in_net_score and "keywords" in item.name] == expected
    assert "retain_keywords_text" in {item.name for item in definitions}


def test_a_preset_file_may_choose_the_method_and_the_task(plan_qa, harness):
    Path("preset.yaml").write_text("method: gd\n")
    arguments = [item for item in harness.arguments(*SHORT_RUN) if not item.startswith("recipe=")]
    recipe = make_plan([*arguments, "preset=preset.yaml"], PluginRegistry()).recipe
    assert (recipe.method, recipe.fine_tune.learning_rate) == ("gd", 1e-3)
