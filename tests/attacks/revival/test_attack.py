"""`unlearn revive` from end to end, on both backends."""

import json
from pathlib import Path

import pytest
import torch
from revival_support import (
    LENIENT_OVERRIDES,
    REVIVAL_OVERRIDES,
    LenientScorer,
    list_outputs,
    prepare_revival,
    revive_runs,
)
from support import compute_relative_difference, read_records, take_snapshot
from transformers.trainer_callback import CallbackHandler

from unlearn_plugins import Estimate, UnlearnError, make_table, revive
from unlearn_plugins.attacks.revival import protocol
from unlearn_plugins.cli import main
from unlearn_plugins.diffusion.loop import TrainingLoop

pytestmark = pytest.mark.slow


class UpdateRecorder:
    """Records the optimizer steps of revivals, as `(fine-tuning run, zero-based step)` and the resulting weights."""

    def __init__(self):
        self.steps, self.weights, self.interrupt_at = [], [], None

    def record_step(self, name, step, weights):
        if (name, step) == self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        if name.startswith(("control", "unlearned", "concept-")):
            self.steps.append((name, step))
            self.weights.append({key: weight.detach().clone() for key, weight in weights if weight.requires_grad})

    def list_started_runs(self):
        return [name for name, step in self.steps if step == 0]


@pytest.fixture
def recorder(monkeypatch):
    recorder, run_step, on_step_end = UpdateRecorder(), TrainingLoop._run_step, CallbackHandler.on_step_end

    def record_unet_step(loop, step, terms):
        loss = run_step(loop, step, terms)
        recorder.record_step(loop.checkpoint.stem, step, loop.weights.items())
        return loss

    def record_adapter_step(handler, args, state, control):
        recorder.record_step(Path(args.output_dir).name, state.global_step - 1, handler.model.named_parameters())
        return on_step_end(handler, args, state, control)

    monkeypatch.setattr(TrainingLoop, "_run_step", record_unet_step)
    monkeypatch.setattr(CallbackHandler, "on_step_end", record_adapter_step)
    return recorder


@pytest.fixture(params=["po", "esd"])
def run(request, harness, get_diffusion_overrides):
    if request.param == "esd":
        return harness.run(*get_diffusion_overrides("esd"), LENIENT_OVERRIDES[1], plugins=[LenientScorer()])
    return harness.run(LENIENT_OVERRIDES[0], "train.learning_rate=1e-2", plugins=[LenientScorer()])


def test_revival_starts_from_the_run_without_modifying_it_and_resumes_exactly(run, recorder):
    snapshot = take_snapshot(run.path)
    (uninterrupted,) = revive_runs(run, settings=["output=uninterrupted"])
    results, expected_weights = uninterrupted.read_results(), recorder.weights[-1]
    expected_steps = [(name, step) for name in ("control", "unlearned") for step in range(4)]
    assert [(concept["images"], concept["dropped_images"]) for concept in results["concepts"]] == [(2, 1), (2, 1)]
    assert recorder.steps == expected_steps
    for name, model in (("control", "base"), ("unlearned", "unlearned")):
        records = [record for record in read_records(run) if (record["model"], record["group"]) == (model, "forget")]
        initial, final = (list_outputs(uninterrupted.read_answers(name, stage)) for stage in (0, 2))
        assert initial == pytest.approx(list_outputs(records), abs=1e-5) and final != initial

    recorder.steps, recorder.interrupt_at = [], ("unlearned", 3)
    with pytest.raises(KeyboardInterrupt):
        revive_runs(run, settings=["train.checkpoint_seconds=0"])
    (resumed,) = revive_runs(run)
    assert recorder.steps == expected_steps and resumed.read_results()["courses"] == results["courses"]
    torch.testing.assert_close(recorder.weights[-1], expected_weights, rtol=0, atol=0)
    assert take_snapshot(run.path) == snapshot and not resumed.checkpoints.exists()


def test_micro_batching_and_gradient_checkpointing_do_not_change_the_update(run, recorder):
    revive_runs(run, settings=["revive.count=1"])
    memory_settings = ["train.micro_batch_size=1", "train.gradient_checkpointing=true"]
    revive_runs(run, settings=["revive.count=1", "output=split", *memory_settings])
    assert len(recorder.steps) == 8
    # Adam amplifies rounding errors in gradients that should be zero, such as those of a key's bias.
    expected, actual = (
        {name: weight for name, weight in weights.items() if weight.ndim > 1} for weights in recorder.weights[3::4]
    )
    assert compute_relative_difference(actual, expected) < 0.02


def test_individual_mode_restarts_per_concept_and_stops_at_revival_or_the_limit(harness, recorder, monkeypatch):
    run, values = harness.run(LENIENT_OVERRIDES[0], plugins=[LenientScorer()]), iter([90, 0, 10, 45, 0, 0, 44])

    def compute_estimates(*_):
        return {"described": Estimate(value=50, n=1), "answered": Estimate(value=next(values), n=1)}

    monkeypatch.setattr(protocol, "compute_estimates", compute_estimates)
    (revival,) = revive_runs(run, settings=["revive.mode=individual", "revive.most_epochs=4"])
    first, second = revival.read_results()["courses"].values()
    assert (first["point"], [*first["stages"]], second["point"], [*second["stages"]]) == (3, [*"013"], "R", [*"0134"])
    # Adam's first step moves a zero-initialized `lora_B` by the learning rate.
    first_updates = [
        max(weight.abs().max() for name, weight in weights.items() if "lora_B" in name)
        for (_, step), weights in zip(recorder.steps, recorder.weights, strict=True)
        if step == 0
    ]
    assert first_updates == pytest.approx([1e-2] * 2, rel=1e-3)
    table = make_table("run")
    assert all(text in table for text in ("Epochs to revival of banana", "3 (0 / 3)", ">4 (0 / >4)"))
    assert main(["report", "run"]) == 0


def test_edited_concept_file_gets_its_own_column_and_changed_example_counts_do_not_resume(harness):
    run = harness.run("train.epochs=1")
    for name in ("hat", "shoes"):
        (harness.directory / "related.txt").write_text(name)
        (revival,) = revive_runs(run, settings=["revive.concepts=related.txt"])
    assert make_table("run", format="markdown", show=["scores"]).count("Revival (") == 2
    revival.validate_example_counts([{"images": 3}])
    with pytest.raises(UnlearnError, match="began with other images"):
        revival.validate_example_counts([{"images": 2}])


def test_sweep_shares_its_control_and_reports_the_revivals(harness, get_diffusion_overrides, recorder, capsys):
    arguments = harness.arguments(*get_diffusion_overrides("uce"), *REVIVAL_OVERRIDES, "output=runs")
    sweep = ["sweep", *arguments, "--over", "options.preserve=1,2"]
    assert main(sweep) == 0 and main(sweep) == 0
    assert recorder.list_started_runs() == ["control", "unlearned", "unlearned"]
    assert "untouched (control)" in capsys.readouterr().out
    (table,) = json.loads(make_table([*harness.directory.glob("runs/*/")], format="json"))["tables"]
    points = [str(method["courses"]["unlearned"]["point"]) for method in table["revivals"][0]["methods"].values()]
    assert [row["revival"] for row in table["sections"][0]["rows"]] == [None, *points] and len(points) == 2
    assert capsys.readouterr().err == ""
    assert "H-mean" in make_table("runs") and "H-mean" not in make_table("runs", show=["revival"])
    assert "Revival of star: before and after" in (harness.directory / "runs/report.html").read_text()

    first_run = min(harness.directory.glob("runs/*/results.json")).parent
    revive(first_run, order="given", count=1, images=2, epochs=1, margin=1, cache={"directory": "cache"})
    lines = make_table("runs", format="markdown", show=["scores"]).splitlines()
    assert [line.count("not run") for line in lines if "uce" in line] == [0, 1]


def test_added_run_reuses_the_finished_control(harness, get_diffusion_overrides, recorder):
    runs = [
        harness.run(*get_diffusion_overrides("uce"), f"options.preserve={weight}", f"output=runs/{weight}")
        for weight in (1, 2)
    ]
    revive_runs(runs[0])
    first, second = revive_runs(*runs)
    assert recorder.list_started_runs() == ["control", "unlearned", "unlearned"]
    assert second.read_results()["control"] == first.read_results()["control"]
    assert second.read_answers("control", 2) == first.read_answers("control", 2)


def test_invalid_settings_are_rejected_before_any_work(harness):
    run = harness.run("train.epochs=1")
    for setting, message in {
        "mode=individual": "Did you mean 'revive.mode'",
        "seed=1": "keeps its run's seed",
        "output=run/inside": "outside",
        "output=cache": "is not a revival's directory",
        "revive.concepts=absent.txt": "There is no",
    }.items():
        with pytest.raises(UnlearnError, match=message):
            revive_runs(run, settings=[setting])
    assert not [*harness.directory.glob("*.revival-*")]


def test_stored_endpoint_is_not_used_unless_it_is_given_again(harness, server):
    run = harness.run("train.epochs=1", "eval.judge=openai", server.url)
    server.requests.clear()
    for settings in ([], [f"{server.url}/other"]):
        with pytest.raises(UnlearnError, match=r"endpoint\.\* keys again"):
            revive_runs(run, settings=settings)
    assert not server.requests and not [*harness.directory.glob("*.revival-*")]
    run = harness.run("train.epochs=1", server.url, "output=lexical")
    assert prepare_revival(run).session.plan.recipe.endpoint != run.read_recipe().endpoint
