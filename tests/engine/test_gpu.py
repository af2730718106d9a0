"""The checks that need CUDA. They skip without it."""

import pytest
import torch
from diffusion_support import SHORT_OPTIONS
from launching import UNEVEN_BATCHES, assert_same_run, build_launch_command, open_run, start_worker, wait_for_exit
from oracle import assert_same_step, compute_reference_step, compute_trainer_step, make_trainer
from random_sd14 import build_random_sd14
from revival_support import LENIENT_OVERRIDES, LenientScorer, revive_runs
from safetensors.torch import load_file
from support import ENCODER_EDIT, SAUCE, SAUCE_AUTO, read_adapter_weights, read_results
from tiny import MODELS

from unlearn_plugins.cli import main
from unlearn_plugins.runtime.memory import reset_peak_memory

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEFAULTS = ["device=auto", "dtype=auto"]


@pytest.fixture(autouse=True)
def full_precision_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_match_plain_transformers(harness, get_model_directory, name):
    trainer, model, steps = make_trainer(harness, "recipe=kl", f"model={get_model_directory(name)}", "device=cuda")
    assert_same_step(compute_trainer_step(trainer), compute_reference_step("kl", trainer.model, model, steps[0]))


@pytest.mark.parametrize("setting", ["train.gradient_checkpointing=true", "load_in_4bit=true", "lora.projector=true"])
@pytest.mark.parametrize("name", ["llava", "mllama", "qwen"])
def test_a_run_with_the_default_device_and_dtype(harness, get_model_directory, name, setting):
    run = harness.run(f"model={get_model_directory(name)}", *DEFAULTS, setting)
    assert read_results(run)["peak_memory_gb"]["gpu"] > 0
    assert all(weight.any() and weight.isfinite().all() for weight in read_adapter_weights(run).values())
    assert main(["export", str(run.path), "merged"]) == 0


@pytest.mark.parametrize("method", [SAUCE, SAUCE_AUTO])
@pytest.mark.parametrize("name", ["idefics3", "llava", "mllama", "qwen"])
def test_an_sae_method_with_the_default_device_and_dtype(harness, get_model_directory, name, method):
    run = harness.run(*method, f"model={get_model_directory(name)}", *DEFAULTS)
    assert run.read_training()["sae"]["quality"]["unexplained_variance"] < 1


@pytest.mark.parametrize("name", ["idefics3", "llava", "mllama", "qwen"])
def test_an_encoder_edit_with_the_default_device_and_dtype(harness, get_model_directory, name):
    run = harness.run(*ENCODER_EDIT, f"model={get_model_directory(name)}", *DEFAULTS)
    assert all(weight.any() and weight.isfinite().all() for weight in read_adapter_weights(run).values())
    assert main(["export", str(run.path), "merged"]) == 0


@pytest.mark.parametrize("method", ["npo", "simnpo", "dpo", "undial", "rmu"])
def test_each_further_loss_and_its_leak_probes(harness, method):
    run = harness.run(f"recipe={method}", *DEFAULTS, "eval.leaks=true", *["options.layer=0"] * (method == "rmu"))
    assert all(weight.isfinite().all() for weight in read_adapter_weights(run).values())
    assert run.read_training()["losses"][0] != run.read_training()["losses"][-1]


def test_a_tuned_sweep(harness, capsys):
    assert main(["sweep", *harness.arguments(*DEFAULTS, "tune.checks=2"), "--over", "method=gd,po"]) == 0
    assert "untouched" in capsys.readouterr().out


@pytest.fixture(scope="module")
def sd14(tmp_path_factory):
    build_random_sd14().save_pretrained(directory := tmp_path_factory.mktemp("sd14"))
    return directory


@pytest.mark.parametrize("name", SHORT_OPTIONS)
def test_each_erasure_method_at_the_size_of_stable_diffusion(harness, get_diffusion_overrides, sd14, name):
    rate = ["options.learning_rate=1e-5"] * (name != "uce")
    run = harness.run(*get_diffusion_overrides(name), *DEFAULTS, f"model={sd14}", *rate)
    (stored,) = run.artifact.glob("*.safetensors")
    assert all(weight.isfinite().all() for weight in load_file(stored).values())
    assert read_results(run)["metrics"]["clip"] != read_results(run)["base"]["clip"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("name", "batch_size"), [("erasediff", 16), ("salun", 8)])
def test_the_default_batch_fits_24_gb_at_the_size_of_stable_diffusion(
    harness, get_diffusion_overrides, sd14, name, batch_size, dtype
):
    settings = [f"model={sd14}", f"dtype={dtype}", f"options.batch_size={batch_size}", "options.learning_rate=1e-5"]
    reset_peak_memory()
    # 1 is the default micro-batch of a 24 GB card.
    run = harness.run(
        *get_diffusion_overrides(name), "device=cuda", *settings, "diffusion.batch_size=4", "train.micro_batch_size=1"
    )
    # paper-sd14's text encoder, VAE, CLIP and ViT-L are 2.7 GB more than the ones here.
    assert read_results(run)["peak_memory_gb"]["gpu"] + 2.7 < 24


@pytest.mark.parametrize("name", ["po", "sauce-auto", "esd", "spm"])
def test_a_revival(harness, get_diffusion_overrides, name):
    vlm_settings = {"po": [LENIENT_OVERRIDES[0]], "sauce-auto": [*SAUCE_AUTO, LENIENT_OVERRIDES[0]]}
    run = harness.run(
        *(vlm_settings.get(name) or [*get_diffusion_overrides(name), LENIENT_OVERRIDES[1]]),
        *DEFAULTS,
        plugins=[LenientScorer()],
    )
    (revival,) = revive_runs(run)
    assert revival.read_results()["hardware"]["device"] == "cuda"
    assert revival.read_answers("unlearned", 0) != revival.read_answers("unlearned", 2)


@pytest.mark.parametrize("config", ["single", "ddp", "zero2", "zero3", "zero3-offload"])
def test_each_launcher_config_on_every_gpu_matches_one_process(harness, config):
    reference = harness.run("recipe=kl", "device=cuda", *UNEVEN_BATCHES, "output=alone")
    code, output = wait_for_exit(
        start_worker(harness, [["recipe=kl", *UNEVEN_BATCHES]], build_launch_command(config), device="cuda")
    )
    assert code == 0, output
    assert read_results(open_run(harness, "run"))["hardware"]["processes"] == (
        1 if config == "single" else torch.cuda.device_count()
    )
    assert_same_run(open_run(harness, "run"), reference)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("fault", ["error", "nan"])
def test_a_failure_on_one_gpu_stops_all(harness, fault):
    code, output = wait_for_exit(
        start_worker(harness, [["recipe=gd"]], build_launch_command("ddp"), fault, device="cuda")
    )
    assert code != 0
    assert {"error": "ZeroDivisionError", "nan": "diverged at step 2"}[fault] in output
