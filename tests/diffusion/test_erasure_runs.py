"""Diffusion models through runs, sweeps, tables, reports and exports."""

import json
import subprocess

import pytest
import torch
from diffusers import StableDiffusionPipeline
from diffusion_support import SHORT_OPTIONS
from launching import build_launch_command, start_worker, wait_for_exit
from safetensors.torch import load_file, save_file
from support import BIN, ROOT, read_records, read_results

from unlearn_plugins import Detector, Run, UnlearnError, hookimpl, make_table
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.prompts import read_prompts
from unlearn_plugins.diffusion import tiny
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow


def read_unet_tensors(run):
    return load_file(run.artifact / "unet.safetensors")


def test_every_recipe_through_the_real_launcher(harness, get_diffusion_overrides):
    options = {
        name: dict(
            override.removeprefix("options.").split("=")
            for override in get_diffusion_overrides(name)
            if override.startswith("options.")
        )
        for name in SHORT_OPTIONS
    }
    (harness.directory / "short.yaml").write_text(json.dumps({"method_options": options}))
    arguments = harness.arguments(*get_diffusion_overrides("uce"), "preset=short.yaml", "output=runs")
    command = [BIN / "accelerate", "launch", "--num_processes=1", ROOT / "run.py", "sweep", *arguments]
    process = subprocess.run(
        [*command, "--over", f"recipe=esd-u,{','.join(SHORT_OPTIONS)}"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert all(word in process.stdout for word in ("Detected", "Retained", "CLIP", "held-out accuracy: star"))
    runs = [Run(path) for path in harness.directory.glob("runs/*/")]
    assert len({run.metrics["clip"] for run in runs}) > len(runs) / 2 and len(runs) == 10
    for run in runs:
        assert [estimate["n"] for estimate in run.results["metrics"].values()] == [10, 10, 10, 5]


def test_two_processes_match_one(harness, get_diffusion_overrides):
    single = harness.run(*get_diffusion_overrides("ca"), "output=single", "fast.cache=false")
    process = start_worker(
        harness,
        [[*get_diffusion_overrides("ca"), "fast.cache=false"]],
        build_launch_command("ddp", "--num_processes=2"),
    )
    code, output = wait_for_exit(process)
    assert code == 0, output
    distributed = RunDirectory(harness.directory / "run")
    assert read_results(distributed)["hardware"]["processes"] == 2
    assert distributed.read_training()["losses"] == pytest.approx(single.read_training()["losses"], rel=1e-4)
    assert read_results(distributed)["metrics"]["clip"] == pytest.approx(
        read_results(single)["metrics"]["clip"], abs=0.02
    )


def test_sweep_matches_single_runs_and_shares_a_report_with_vlm_runs(harness, get_diffusion_overrides, capsys):
    arguments = harness.arguments(*get_diffusion_overrides("mace"), "output=runs")
    assert main(["sweep", *arguments, "--over", "forget=star,[heart,cross]"]) == 0
    (cell,) = map(RunDirectory, harness.directory.glob("runs/*heart*"))
    single = harness.run(*get_diffusion_overrides("mace"), "forget=cross,heart", "output=single")
    assert read_records(cell) == read_records(single) and cell.read_training()["steps"] == 2 * 4
    harness.run("output=runs/po")
    diffusion_table, vlm_table = sorted(
        json.loads(make_table("runs", format="json"))["tables"], key=lambda table: "detector" not in table["title"]
    )
    assert list(diffusion_table["sections"][0]["rows"][0]["metrics"]) == [
        "detected",
        "retained",
        "clip",
        "clip_retained",
        "harmonic_mean",
    ]
    assert "detected" not in vlm_table["sections"][0]["rows"][0]["metrics"]
    assert main(["report", "runs"]) == 0
    assert all(
        heading in (harness.directory / "report.html").read_text() for heading in ("Erasing star", "Forgetting banana")
    )


@pytest.mark.parametrize("name", ["esd", "salun", "erasediff", "mace", "receler"])
def test_an_interrupted_run_resumes_exactly(harness, get_diffusion_overrides, name):
    steps = []

    class Interrupter:
        @hookimpl
        def on_step(self, step):
            steps.append(step)
            if len(steps) == 3:
                raise KeyboardInterrupt

    settings = [*get_diffusion_overrides(name), "train.checkpoint_seconds=0"]
    with pytest.raises(KeyboardInterrupt):
        harness.run(*settings, plugins=[Interrupter()])
    resumed, uninterrupted = (
        harness.run(*settings, plugins=[Interrupter()]),
        harness.fit(*settings, "output=uninterrupted"),
    )
    assert steps == [1, 2, 3, 4]
    torch.testing.assert_close(read_unet_tensors(resumed), read_unet_tensors(uninterrupted), rtol=0, atol=0)


class StarOnlyDetector(Detector):
    name = "star-only"

    def prepare(self, model, prompts):
        self.prompts = prompts
        return lambda images, concepts: [concept == "star" for concept in concepts]

    @hookimpl
    def register_detectors(self):
        return [self]


def test_custom_detector_scores_and_tuning_sees_no_test_prompt(harness, get_diffusion_overrides):
    detector = StarOnlyDetector()
    run = harness.run(
        *get_diffusion_overrides("esd"),
        "diffusion.detector=star-only",
        "tune.checks=2",
        "diffusion.scorer=null",
        plugins=[detector],
    )
    assert {name: estimate["value"] for name, estimate in read_results(run)["metrics"].items()} == {
        "detected": 100,
        "retained": 0,
    }
    assert [trial["steps"] for trial in run.read_training()["tuning"]["trials"]] == [2, 4] * 3
    assert detector.prompts == read_prompts("shapes")[0]
    plan = harness.plan(*get_diffusion_overrides("esd"), "tune=true", "output=other")
    assert set(plan.unlearning.validation.images) == set(detector.prompts) - set(plan.train.images)


def test_export_loads_in_diffusers_and_scores_the_same_as_an_external_unet(harness, get_diffusion_overrides):
    run = harness.run(*get_diffusion_overrides("esd"))
    assert main(["export", "run", "exported"]) == 0
    weights = StableDiffusionPipeline.from_pretrained("exported").unet.state_dict()
    assert all(weights[name].equal(tensor) for name, tensor in read_unet_tensors(run).items())
    external = [
        *get_diffusion_overrides("eval-unet"),
        "options.weights=exported/unet/diffusion_pytorch_model.safetensors",
    ]
    assert read_records(harness.run(*external, "output=external")) == read_records(run)
    save_file({"model.diffusion_model.out.0.weight": torch.ones(1)}, "other.safetensors")
    with pytest.raises(UnlearnError, match="does not fit"):
        harness.run(*external, "options.weights=other.safetensors", "output=other")


def test_an_adapter_is_applied_in_python_instead_of_exported(harness, get_diffusion_overrides, capsys):
    run = harness.run(*get_diffusion_overrides("receler"))
    assert (main(["export", "run", "exported"]), main(["ask", "run", "a.png", "What?"])) == (1, 1)
    assert ".apply(pipeline)" in capsys.readouterr().err and not (harness.directory / "exported").exists()
    pipeline = Run("run").apply(StableDiffusionPipeline.from_pretrained(run.read_recipe().model))
    assert all(pipeline.unet.get_parameter(name).equal(tensor) for name, tensor in read_unet_tensors(run).items())


def test_the_default_model_is_trained_once(harness, get_diffusion_overrides, monkeypatch):
    for name, value in {"_IMAGES_PER_LABEL": 1, "_VAE_STEPS": 3, "_UNET_STEPS": 3}.items():
        monkeypatch.setattr(tiny, name, value)
    first = harness.run(*get_diffusion_overrides("uce"), "model=tiny-diffusion")
    monkeypatch.setattr(tiny, "_train_parameters", None)
    second = harness.run(*get_diffusion_overrides("uce"), "model=tiny-diffusion", "output=second")
    assert read_records(first) == read_records(second)


@pytest.mark.parametrize("name", [*SHORT_OPTIONS, "esd-u"])
def test_each_recipe_plans_with_either_preset(harness, name):
    small, paper = (
        make_plan([f"recipe={name}", *overrides], PluginRegistry())
        for overrides in ([], ["preset=paper-sd14", "forget=Van Gogh"])
    )
    assert small.method.options != paper.method.options
    assert name == "esd-u" or paper.method.options == type(paper.method.options)()
    assert [len(part) for plan in (small, paper) for part in (plan.test.forget, plan.test.retain)] == [20] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["method=esd", "preset=default"], "is for diffusion models"),
        (["method=po", "preset=tiny-diffusion"], "is for vision-language models"),
        (["recipe=esd", "model=owner/real"], "learning rates for its own model"),
        (["recipe=esd", "forget=star,circle"], "cannot be the anchor"),
        (["recipe=esd", "load_in_4bit=true"], "are for vision-language models"),
        (["recipe=esd", "data=."], "a YAML file of prompts"),
    ],
)
def test_mismatches_are_refused_early(harness, arguments, message):
    with pytest.raises(UnlearnError, match=message):
        make_plan(arguments, PluginRegistry())


def test_half_precision_model_runs_in_bfloat16_and_its_export_generates(harness, get_diffusion_overrides):
    StableDiffusionPipeline.from_pretrained(harness.plan(*get_diffusion_overrides("uce")).recipe.model).to(
        torch.bfloat16
    ).save_pretrained("half")
    harness.run(*get_diffusion_overrides("uce"), "model=half", "dtype=bfloat16", "diffusion.scorer=null")
    assert (main(["export", "run", "exported"]), main(["export", "run", "small", "--dtype=bfloat16"])) == (0, 1)
    (image,) = StableDiffusionPipeline.from_pretrained("exported")("a star", num_inference_steps=1).images
    assert image.size == (32, 32)
