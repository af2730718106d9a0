"""Tuning on a side task's terms, with stub tasks whose scores are given per trial."""

import json

import pytest

from unlearn_plugins import EvaluationResult, Metric, Options, Task, UnlearnError, hookimpl
from unlearn_plugins.storage.documents import read_document, write_document
from unlearn_plugins.storage.schemas import TUNING_TASKS, Estimate

pytestmark = pytest.mark.slow

SEARCH = ["recipe=gd", "task=main", "train.epochs=4", "tune.checks=3", "tune.learning_rates=[]"]
SIDE_TASK = "eval.tasks=side"


class RelativeLength(Metric):
    def compute_estimate(self, samples, base_samples):
        return Estimate(value=100 * samples[0] / base_samples[0])


class SideOptions(Options):
    size: int = 1


class StubTasks:
    """Each trial pops its percentage forgotten, and its length if the side task scores it. The base length is 50."""

    def __init__(self, forgotten=(), lengths=()):
        self.forgotten, self.lengths, self.calls = list(forgotten), list(lengths), []

    @hookimpl
    def register_tasks(self):
        stub, fields = self, {"continuous": True, "bounds": (0, 100), "direction": "higher"}

        class Main(Task):
            name = "main"
            metrics = (
                Metric("forgotten", list, role="forgetting", **fields),
                Metric("kept", lambda _: [100], role="utility", **fields),
            )

            def evaluate_model(self, model, split, context):
                is_trial = context.is_validation and context.base_samples is not None and split.forget
                return EvaluationResult([stub.forgotten.pop(0) if is_trial else 0])

        class Side(Task):
            name, options_type = "side", SideOptions
            metrics = (RelativeLength("length", list, role="utility", in_net_score=True, tolerance=10, **fields),)

            def evaluate_model(self, model, split, context):
                if context.is_validation:
                    stub.calls.append((context.model_name, context.base_samples, split, context.test))
                is_trial = context.is_validation and context.base_samples is not None
                return EvaluationResult([stub.lengths.pop(0) if is_trial else 50])

        return [Main, Side]


def test_side_task_is_scored_last_and_charged_beyond_its_tolerance(harness):
    stub = StubTasks(forgotten=[20, 100, 90], lengths=[20, 44.5])
    run = harness.run(*SEARCH, SIDE_TASK, plugins=[stub])
    tuning = run.read_training()["tuning"]
    assert [trial["scores"] for trial in tuning["trials"]] == [
        {"forgotten": 20},
        {"forgotten": 100, "kept": 100, "length": 40},
        {"forgotten": 90, "kept": 100, "length": 89},
    ]
    assert (run.read_training()["steps"], tuning["within_budget"], tuning["spent"]) == (4, True, 1)
    validation = harness.plan(*SEARCH, SIDE_TASK, plugins=[stub]).unlearning.validation
    expected = [("base", None), ("unlearned", [50]), ("unlearned", [50])]
    assert stub.calls == [(*call, validation, validation) for call in expected]


def test_search_resumes_with_its_side_task_scores(harness):
    with pytest.raises(IndexError):
        harness.run(*SEARCH, SIDE_TASK, plugins=[StubTasks([80], [50])])
    run = harness.run(*SEARCH, SIDE_TASK, plugins=[StubTasks([100, 70], [10])])
    assert (run.read_training()["steps"], run.read_training()["tuning"]["tried"]) == (1, 3)


def test_side_tasks_and_their_conditions_identify_only_a_tuned_run(harness):
    harness.run(*SEARCH, SIDE_TASK, plugins=[StubTasks([100], [50])])
    variant = harness.plan(*SEARCH, SIDE_TASK, plugins=[StubTasks()]).unlearning.variant
    for settings in ([], [SIDE_TASK, "task_options.side.size=2"]):
        with pytest.raises(UnlearnError, match="its set of tuning tasks has changed"):
            harness.plan(*SEARCH, *settings, plugins=[StubTasks()])
        assert harness.plan(*SEARCH, *settings, "output=other", plugins=[StubTasks()]).unlearning.variant != variant
    untuned = harness.plan(*SEARCH, SIDE_TASK, "tune=false", "output=other", plugins=[StubTasks()]).unlearning
    assert TUNING_TASKS not in untuned.inputs | untuned.variant


def test_search_stored_without_tuning_tasks_resumes_on_h_mean(harness):
    with pytest.raises(IndexError):
        harness.run(*SEARCH, plugins=[StubTasks([80])])
    inputs = read_document(inputs_file := harness.directory / "run/inputs.json")
    del inputs[TUNING_TASKS]
    write_document(inputs_file, inputs)
    run = harness.run(*SEARCH, SIDE_TASK, plugins=[stub := StubTasks([100])])
    assert (run.read_training()["steps"], stub.calls) == (2, [])
    assert TUNING_TASKS not in run.get_evaluation().results.variant
    assert "length" not in json.dumps(run.read_training()["tuning"])
