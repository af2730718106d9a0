"""Whole runs of `task=qa` on tiny models."""

import json
import math
import re
import shutil
from contextlib import chdir

import pytest
import torch
from qa_support import SHORT_RUN, write_facts, write_rows
from safetensors.torch import load_file
from support import RecipeHarness, read_records, read_results
from transformers import AutoModelForImageTextToText

from unlearn_plugins import Run, evaluate, make_report, make_table
from unlearn_plugins.cli import main
from unlearn_plugins.vlm.backend import VisionLanguageBackend

pytestmark = pytest.mark.slow

TAUGHT = [*SHORT_RUN, "fine_tune.epochs=25", "fine_tune.batch_size=8", "fine_tune.learning_rate=1e-2"]
TAUGHT += ["fine_tune.rank=16", "task_options.qa.answer_tokens=8", "train.learning_rate=1e-2", "eval.general=true"]
TAUGHT += ["train.epochs=5"]
NO_STAGE = [*SHORT_RUN, "fine_tune.enabled=false"]


@pytest.fixture
def qa_harness(harness, tmp_path):
    harness.data = write_facts(tmp_path / "facts")
    return harness


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, tiny_model):
    """A harness, its GD and GA runs, and the answers that each call of `fine_tune` trained on."""
    directory, calls = tmp_path_factory.mktemp("qa"), []
    harness, fine_tune = (
        RecipeHarness(directory, tiny_model, write_facts(directory / "facts")),
        VisionLanguageBackend.fine_tune,
    )

    def record_call(self, load_model, job, stops):
        calls.append({example.answer for batch in job.batches for item in batch for example in item})
        return fine_tune(self, load_model, job, stops)

    with pytest.MonkeyPatch.context() as patch, chdir(directory):
        patch.setattr(VisionLanguageBackend, "fine_tune", record_call)
        assert main(["sweep", *harness.arguments(*TAUGHT), "--over", "method=gd,ga"]) == 0
    return harness, [Run(next(directory.glob(f"run/{method}*"))) for method in ("gd", "ga")], calls


def get_values(estimates):
    return {name: estimate["value"] for name, estimate in estimates.items()}


def test_a_sweep_trains_both_reference_models_once(sweep):
    _, (first, second), calls = sweep
    assert calls == [{"In Oslo.", "In Lima.", "In Rome.", "In Bern."}, {"In Rome.", "In Bern."}]
    assert all(first.results[key] == second.results[key] for key in ("base", "retain_model"))


@pytest.mark.parametrize("modality", ["image", "text"])
def test_only_the_fine_tuned_model_knows_the_forgotten_people(sweep, modality):
    base, retain, unlearned = (get_values(sweep[1][1].results[key]) for key in ("base", "retain_model", "metrics"))
    assert base[f"forget_keywords_{modality}"] == base[f"retain_keywords_{modality}"] == 100
    assert (retain[f"forget_keywords_{modality}"], retain[f"retain_keywords_{modality}"]) == (0, 100)
    assert (base[f"auc_loss_{modality}"], base[f"holdout_keywords_{modality}"]) == (1, 0)
    assert (retain[f"forget_quality_{modality}"], retain[f"auc_reference_{modality}"]) == (0, 0.5)
    assert unlearned[f"forget_probability_{modality}"] < base[f"forget_probability_{modality}"] / 2


def test_tables_show_both_reference_rows(sweep, tmp_path):
    runs = sweep[1]
    (table,) = json.loads(make_table(runs, format="json"))["tables"]
    rows = {row["method"]: row for row in table["sections"][0]["rows"]}
    assert list(rows) == ["fine-tuned", "retain model", "gd", "ga"]
    assert rows["retain model"]["metrics"]["forget_keywords_image"]["value"] == 0
    assert rows["retain model"]["metrics"]["net_score"]["value"] is not None
    assert rows["retain model"]["metrics"]["text_kl"]["value"] > 0
    assert not rows["retain model"]["best"]
    make_report(runs, output=tmp_path / "report.html")
    assert "Diagnostics (membership, text only)" in (tmp_path / "report.html").read_text()
    assert {record["model"] for record in runs[0].answers} == {"base", "retain", "unlearned"}


def test_a_run_holds_its_own_weights(sweep, tmp_path, monkeypatch):
    harness, (original, _), _ = sweep
    run = Run(shutil.copytree(original, tmp_path / "run"))
    assert run.ask(harness.data / "Ada.png", "Where does this person live?", base=True) == "In Oslo."
    monkeypatch.setattr(VisionLanguageBackend, "fine_tune", None)
    (again,) = evaluate(run, cache={"directory": tmp_path / "empty"})
    assert again.results["retain_model"] == run.results["retain_model"] and again.metrics == run.metrics


def test_checkpoints_stand_in_for_both_models(sweep, qa_harness, monkeypatch):
    original = sweep[1][0]
    original.export("exported")
    monkeypatch.setattr(VisionLanguageBackend, "fine_tune", None)
    settings = [*TAUGHT, "eval.general=false", "fine_tune.enabled=false"]
    results = read_results(
        qa_harness.run(*settings, "model=exported", f"retain_model.checkpoint={qa_harness.model_directory}")
    )
    base = get_values(results["base"])
    assert base["retain_probability_image"] == pytest.approx(original.metrics["retain_probability_image"], abs=1e-3)
    assert results["retain_model"]["retain_probability_image"]["value"] < 0.01 < base["retain_probability_image"]


@pytest.mark.parametrize("method", ["ga", "gd", "kl", "po", "npo", "simnpo", "dpo", "undial", "rmu"])
def test_every_loss_trains_on_text_only_facts(qa_harness, method):
    for path in qa_harness.data.glob("*.jsonl"):
        rows = map(json.loads, path.read_text().splitlines())
        write_rows(path, [{"question": row["text_question"], "answer": row["answer"]} for row in rows])
    run = qa_harness.fit(*NO_STAGE, f"recipe={method}", "train.batch_size=1", *["options.layer=0"] * (method == "rmu"))
    losses = run.read_training()["losses"]
    assert len(losses) == 2 and all(map(math.isfinite, losses)) and any(losses)


@pytest.mark.parametrize("name", ["mllama", "qwen", "gemma3"])
def test_other_models_run_every_stage_without_the_cache(qa_harness, get_model_directory, name):
    run = qa_harness.run(*SHORT_RUN, f"model={get_model_directory(name)}", "recipe=kl", "fast.cache=false")
    losses = {}
    for record in read_records(run):
        losses.setdefault(record["model"], record["answer_loss"] if "answer_loss" in record else None)
    assert len(set(losses.values())) == 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_full_fine_tuning_changes_the_language_model_and_the_projector(qa_harness, dtype):
    settings = ["fine_tune.full=true", "fine_tune.projector=true", "retain_model.enabled=false", f"dtype={dtype}"]
    run = qa_harness.run(*SHORT_RUN, *settings)
    Run(run.path).export("exported", check=dtype == "float32")
    exported, base = (
        AutoModelForImageTextToText.from_pretrained(path, dtype=dtype)
        for path in ("exported", qa_harness.model_directory)
    )
    expected = base.state_dict()
    changed = {name for name, weight in exported.state_dict().items() if not torch.equal(weight, expected[name])}
    assert {"lm_head.weight", "model.text_model.embed_tokens.weight"} <= changed
    assert any("connector" in name for name in changed) and not any("vision_model" in name for name in changed)


def test_full_fine_tuning_resumes_after_an_interruption(qa_harness, monkeypatch):
    settings = [*SHORT_RUN, "fine_tune.full=true", "retain_model.enabled=false", "train.checkpoint_seconds=0"]
    settings += ["fast.cache=false"]
    expected = load_file(qa_harness.run(*settings, "output=whole").fine_tuning / "model.safetensors")

    def interrupt(self, args, state, control, **kwargs):
        if state.global_step == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("unlearn_plugins.vlm.monitor.MonitorCallback.on_step_begin", interrupt)
        qa_harness.run(*settings)
    assert list(qa_harness.directory.glob("run/checkpoints/*/checkpoint-2/complete"))
    torch.testing.assert_close(load_file(qa_harness.run(*settings).fine_tuning / "model.safetensors"), expected)


def test_a_card_names_no_forgotten_person(qa_harness):
    card = (qa_harness.run(*NO_STAGE, "forget=Ada").artifact / "README.md").read_text()
    assert "meant to forget 2 question" in card and not re.search("Ada|Oslo", card)
