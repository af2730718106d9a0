import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SAUCE, SAUCE_AUTO, compute_relative_difference, read_adapter_weights

from unlearn_plugins import UnlearnError
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.engine import tuning
from unlearn_plugins.engine.selection import Selection
from unlearn_plugins.engine.validation import Validator
from unlearn_plugins.tasks.concept_vqa.metrics import STANDARD_METRICS
from unlearn_plugins.testing.tiny import write_images

pytestmark = pytest.mark.slow

BASE_SCORES = {"ua_g": 0, "ua_d": 0, "ira": 90, "cra": 70, "ira_g": 80}
DEFINITIONS = [metric.get_definition(is_of_main_task=True) for metric in STANDARD_METRICS if metric.name in BASE_SCORES]
SEARCH = ["recipe=gd", "train.learning_rate=1e-3", "train.epochs=4", "tune.checks=3", "eval.images_per_concept=1"]


def make_scores(forgetting, **utility):
    return BASE_SCORES | {"ua_g": forgetting, "ua_d": forgetting} | utility


@pytest.fixture
def stub_scores(monkeypatch):
    """Gives each trial its validation scores, and records which groups it was scored on."""
    score_stage = tuning.Tuner._score_next_stage

    def select_scores(validator, scores, group=None):
        """A term that `scores` lacks follows UA_g if it measures forgetting, and is otherwise perfect."""
        return {
            name: scores.get(name, scores["ua_g"] if term.role == "forgetting" else 100 * (term.direction == "higher"))
            for name, term in validator.definitions.items()
            if group in (None, term.group)
        }

    def set_trial_scores(*trials):
        scored_groups = {}

        def score_next_stage(self, index):
            scored_groups.setdefault(index, []).append(self._trials[index]["unasked"][0])
            self._validator.score_stage = lambda _, group: select_scores(self._validator, trials[index], group)
            score_stage(self, index)

        monkeypatch.setattr(Validator, "score_base_model", lambda self, _: select_scores(self, BASE_SCORES))
        monkeypatch.setattr(tuning.Tuner, "_score_next_stage", score_next_stage)
        return scored_groups

    return set_trial_scores


def test_the_h_mean_rule_by_hand():
    selection = Selection(DEFINITIONS, BASE_SCORES, budget=2)
    assert selection.rank(make_scores(60, ira=88, cra=99)) == (True, pytest.approx(2 * 60 * (238 / 3) / (60 + 238 / 3)))
    assert selection.get_utility_loss(make_scores(60, ira=88, ira_g=75, cra=99)) == 5
    best_first = [
        make_scores(100),
        make_scores(50),
        make_scores(100, cra=67),
        make_scores(49),
        make_scores(100, ira=0, ira_g=0),
        make_scores(0),
    ]
    assert sorted(best_first, key=selection.rank, reverse=True) == best_first
    assert [selection.is_final(values) for values in best_first] == [True] + [False] * 5
    assert [selection.has_collapsed(values) for values in best_first] == [False] * 4 + [True, False]
    assert not selection.has_collapsed(make_scores(100, ira=80, ira_g=0))


@given(st.fixed_dictionaries(dict.fromkeys(BASE_SCORES, st.integers(0, 100))))
def test_measuring_more_never_raises_a_rank(values):
    stages = [("ua_g", "ua_d"), ("ua_g", "ua_d", "ira", "ira_g"), tuple(values)]
    ranks = [Selection(DEFINITIONS, BASE_SCORES, 2).rank({name: values[name] for name in names}) for names in stages]
    assert ranks == sorted(ranks, reverse=True)


def test_it_keeps_the_best_step_of_the_best_rate(harness, stub_scores):
    scored_groups = stub_scores(
        *[make_scores(100, ira=0, ira_g=0)] * 2, make_scores(25), make_scores(75), make_scores(75)
    )
    run = harness.run(*SEARCH, "tune.learning_rates=1e-2,1e-3", "tune.patience=2")
    training = run.read_training()
    tried = [(trial["settings"]["train.learning_rate"], trial["steps"]) for trial in training["tuning"]["trials"]]
    assert tried == [(1e-3, 1), (1e-3, 2), (1e-2, 1), (1e-2, 2), (1e-2, 4)]
    assert [len(groups) for groups in scored_groups.values()] == [2, 2, 1, 3, 1]
    assert (training["tuning"]["chosen"], training["steps"], training["tuning"]["steps"]) == (
        {"train.learning_rate": 1e-2},
        2,
        6,
    )
    assert training["tuning"]["within_budget"] and len(training["losses"]) == 2
    assert not run.checkpoints.exists()

    stub_scores(make_scores(0), make_scores(100))
    direct = harness.run(*SEARCH, "train.learning_rate=1e-2", "output=direct")
    assert direct.read_training()["tuning"]["tried"] == 2
    assert compute_relative_difference(read_adapter_weights(run), read_adapter_weights(direct)) == 0


def test_pausing_and_being_killed_change_no_weight(harness, stub_scores):
    stub_scores(make_scores(0), make_scores(10))
    with pytest.raises(IndexError):
        harness.run(*SEARCH)
    scored_groups = stub_scores(None, None, make_scores(100))
    paused = harness.run(*SEARCH)
    assert (len(scored_groups), paused.read_training()["steps"]) == (1, 4)
    stub_scores(make_scores(100))
    straight = harness.run(*SEARCH, "tune.checks=1", "output=straight")
    assert compute_relative_difference(read_adapter_weights(paused), read_adapter_weights(straight)) == 0


def test_a_rate_that_diverges_is_skipped(harness, stub_scores):
    stub_scores(None, make_scores(100, cra=0))
    training = harness.run(
        *SEARCH, "train.learning_rate=1e30", "tune.learning_rates=1e-3", "tune.checks=1"
    ).read_training()
    assert [bool(trial["scores"]) for trial in training["tuning"]["trials"]] == [False, True]
    assert (training["tuning"]["within_budget"], training["tuning"]["spent"]) == (False, 70)


def test_by_default_a_collapsed_rate_may_still_recover(harness, stub_scores):
    stub_scores(*[make_scores(100, ira=0, ira_g=0)] * 3, make_scores(100))
    assert harness.run(*SEARCH, "tune.checks=4", "train.epochs=8").read_training()["steps"] == 8


def test_with_nothing_in_the_budget_the_best_balance_wins(harness, stub_scores):
    scored_groups = stub_scores(make_scores(40), make_scores(100, ira=0, ira_g=0), make_scores(45, cra=0))
    training = harness.run(*SEARCH, "tune.learning_rates=[]").read_training()
    assert (training["steps"], [len(groups) for groups in scored_groups.values()]) == (1, [3, 2, 3])


def test_a_procedure_tunes_its_options(harness, stub_scores):
    stub_scores(make_scores(0), make_scores(0), make_scores(100))
    run = harness.run(*SAUCE, "tune=true", "eval.images_per_concept=1")
    assert run.read_training()["tuning"]["chosen"] == {"options.gamma": -0.7, "options.k": None}
    assert "times -0.7" in json.dumps(run.read_training()["summary"])
    assert (run.path / "latents.png").exists()


@pytest.mark.parametrize(("data", "forget"), [("shapes", "star"), (None, "banana")])
def test_validation_images_are_neither_fitted_nor_tested(harness, data, forget):
    plan = harness.plan("tune=true", f"data={data or harness.data}", f"forget={forget}")
    fitted, validated, tested = (
        {image.digest for image in split.images} for split in (plan.train, plan.unlearning.validation, plan.test)
    )
    assert plan.unlearning.validation.forget and plan.unlearning.validation.retain and plan.unlearning.validation.other
    assert validated.isdisjoint(fitted | tested)
    assert plan.train.other == []


def test_tuning_needs_two_images_of_a_concept(harness):
    data = write_images(harness.directory / "few", {"object": ["banana", "hat"]}, train=1)
    with pytest.raises(UnlearnError, match="Tuning needs two"):
        harness.plan("tune=true", f"data={data}")


def test_sauce_auto_shares_the_budget(harness):
    assert harness.plan(*SAUCE_AUTO, "tune.budget=5").unlearning.validation is None
    with pytest.raises(UnlearnError, match=r"set tune\.budget alone"):
        harness.plan(*SAUCE_AUTO, "tune.budget=5", "options.budget=1")


@pytest.mark.parametrize(
    ("arguments", "budget"),
    [
        ("", None),
        ("tune=true", 2),
        ("tune.budget=5", 5),
        ("tune.budget=5 tune=yes", 5),
        ("tune.budget=5 tune=false", None),
    ],
)
def test_the_switch(arguments, budget):
    tune = load_recipe(["recipe=po", *arguments.split()]).tune
    assert (tune and tune.budget) == budget
