"""The examples in docs/hooks.md, each executed as a one-file plugin."""

import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import ROOT

from unlearn_plugins import Run
from unlearn_plugins.cli import main

LINEAR_METHOD_AND_TASK = """
class Zero(unlearn.Method):
    name, kind = "zero", "linear"

    def fit(self, job):
        (job.artifact / "zero").touch()
        return {}

    @classmethod
    def apply(cls, network, artifact):
        network["weight"].data.zero_()
        return network

    @classmethod
    def merge(cls, network, artifact, dtype):
        return cls.apply(network, artifact)


class Regression(unlearn.Task):
    name, backends = "regression", ("linear",)
    metrics = [unlearn.Metric("total", list, continuous=True)]

    def evaluate_model(self, model, split, context):
        return unlearn.EvaluationResult([model.network["weight"].sum().item()])


@unlearn.hookimpl
def register_methods():
    return [Zero]


@unlearn.hookimpl
def register_tasks():
    return [Regression]
"""


def write_example(heading, extra_source=""):
    """Saves the first Python block under `heading` in the working directory, and returns the file's name."""
    section = (ROOT / "docs/hooks.md").read_text().partition(f"\n## {heading}\n")[2]
    source = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    file = Path(f"{heading.split()[-1]}.py")
    file.write_text(f"import unlearn_plugins as unlearn\n{source}{extra_source}")
    return file.name


def test_the_task_attack_metric_and_judge_add_their_scores(harness):
    plugins = ",".join(map(write_example, ["A task", "An attack", "A metric", "A judge"]))
    settings = ["eval.tasks=label-probability", "attacks=insist", "eval.judge=substring"]
    assert harness.cli(f"plugins={plugins}", *settings) == 0
    run = Run("run")
    word_counts = [len(row["answer"].split()) for row in run.answers if row["model"] == "unlearned"]
    assert run.metrics["words"] == pytest.approx(sum(word_counts) / len(word_counts), abs=0.01)
    assert 0 < run.metrics["p_retain"] < 1 and run.results["metrics"]["leak_insist"]["n"] == 2
    assert run.results["evaluators"]["concept-vqa"]["conditions"]["judge"] == "substring"


def test_the_backend_runs_and_exports(harness):
    Path("linear").mkdir()
    save_file({"weight": torch.ones(2, 3)}, "linear/model.safetensors")
    plugin = write_example("A backend", LINEAR_METHOD_AND_TASK)
    assert harness.cli(f"plugins={plugin}", "method=zero", "model=linear") == 0
    results = Run("run").results
    assert (results["base"]["total"]["value"], results["metrics"]["total"]["value"]) == (6, 0)
    assert main(["export", "run", "merged", "--plugin", plugin]) == 0
    assert torch.equal(load_file("merged/model.safetensors")["weight"], torch.zeros(2, 3))


def test_the_detector_scores_an_erasure(harness, get_diffusion_overrides):
    settings = [f"plugins={write_example('A detector')}", "diffusion.detector=brightness"]
    assert harness.cli(*get_diffusion_overrides("uce"), *settings) == 0
    conditions = Run("run").results["evaluators"]["concept-generation"]["conditions"]
    assert conditions["judge"] == "brightness detector"
