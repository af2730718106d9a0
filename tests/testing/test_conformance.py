"""Every built-in method passes the conformance kit, and each check detects the defect that it targets."""

import random
from typing import ClassVar

import pytest
import torch
from diffusion_support import SHORT_OPTIONS, list_short_overrides
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

from unlearn_plugins import ErasureMethod, LossMethod, Method, TrainingOptions, UnlearnError
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.testing.conformance import Conformance
from unlearn_plugins.testing.settings import save_tiny_vision_language
from unlearn_plugins.testing.trials import TrialRunner

pytestmark = pytest.mark.slow

SETTINGS = {"sauce-auto": ("options.steps=2", "options.budget=100")}
SETTINGS["encoder-edit"] = (*SETTINGS["sauce-auto"], "options.collages=2")

SETTINGS |= {name: list_short_overrides(name) for name in SHORT_OPTIONS}
SETTINGS["mip-editor"] = ("options.layer=1", "options.integration_steps=2")
VISION_MOVES = {
    "manu": ("model.vision_model.encoder.layers.",),
    "mip-editor": ("model.vision_model.encoder.layers.",),
    "mmunlearner": ("model.vision_model.encoder.layers.", "model.connector."),
}

for name in sorted(set(PluginRegistry().get_methods()) - {"eval", "eval-unet"}):
    members = {"method": PluginRegistry().get_method(name), "settings": SETTINGS.get(name, ())}
    if name == "encoder-edit":
        members["moves"] = ["model.vision_model.encoder.layers."]
    if name in VISION_MOVES:
        members["moves"] = (*Conformance.moves, *VISION_MOVES[name])
    globals()[f"Test_{name}"] = type(f"Test_{name}", (Conformance,), members)


def make_trial_runner(method, tmp_path_factory, settings=()):
    return TrialRunner(
        method, settings, tmp_path_factory.mktemp("trials"), tmp_path_factory.getbasetemp() / "conformance"
    )


class TestEval(Conformance):
    method = PluginRegistry().get_method("eval")

    @pytest.fixture(scope="class")
    @classmethod
    def trials(cls, tmp_path_factory):
        model, _ = save_tiny_vision_language(tmp_path_factory.getbasetemp() / "conformance")
        config = LoraConfig(target_modules=r".*text_model.*q_proj", init_lora_weights=False)
        adapter = tmp_path_factory.mktemp("adapter")
        get_peft_model(AutoModelForImageTextToText.from_pretrained(model), config).save_pretrained(adapter)
        return make_trial_runner(cls.method, tmp_path_factory, [f"options.adapter={adapter}"])


class TestEvalUnet(Conformance):
    method = PluginRegistry().get_method("eval-unet")

    @pytest.fixture(scope="class")
    @classmethod
    def trials(cls, tmp_path_factory):
        save_file({"conv_out.bias": torch.ones(4)}, file := tmp_path_factory.mktemp("unet") / "a.safetensors")
        return make_trial_runner(cls.method, tmp_path_factory, [f"options.weights={file}"])


class InfiniteLoss(LossMethod):
    name = "infinite"

    def loss(self, scores):
        return scores["forget"].cross_entropy.mean() / 0


class DetachedLoss(LossMethod):
    name = "detached"

    def loss(self, scores):
        return scores["forget"].cross_entropy.mean().detach() + 0 * scores["retain"].cross_entropy.mean()


class SummedLoss(LossMethod):
    name = "summed"

    def loss(self, scores):
        return -scores["forget"].cross_entropy.sum()


class UnseededLoss(LossMethod):
    name = "unseeded"

    def loss(self, scores):
        return random.SystemRandom().random() * scores["forget"].cross_entropy.mean()


class ScalingMethod(Method):
    """A conforming method. Each subclass introduces one defect."""

    name = "scaling"
    changes_vision = False
    weight_name = "model.text_model.layers.0.mlp.up_proj.weight"

    def compute_factor(self, job):
        return 2 + job.recipe.seed

    def fit(self, job):
        save_file({"factor": torch.tensor([self.compute_factor(job)])}, job.artifact / "factor.safetensors")
        return {}

    @classmethod
    def apply(cls, network, artifact):
        network.get_parameter(cls.weight_name).data *= load_file(artifact / "factor.safetensors")["factor"]
        return network


class TestScalingMethod(Conformance):
    method = ScalingMethod


class NanMethod(ScalingMethod):
    def compute_factor(self, job):
        return float("nan")


class ProjectorScalingMethod(ScalingMethod):
    weight_name = "model.connector.modality_projection.proj.weight"


class CacheDependentMethod(ScalingMethod):
    def compute_factor(self, job):
        return 2 + job.recipe.fast.cache


class PickleMethod(ScalingMethod):
    def fit(self, job):
        torch.save({}, job.artifact / "state.pt")
        return super().fit(job)


class StatefulMethod(ScalingMethod):
    factors: ClassVar = []

    def fit(self, job):
        self.factors.append(self.compute_factor(job))
        return {}

    @classmethod
    def apply(cls, network, artifact):
        network.get_parameter(cls.weight_name).data *= cls.factors[-1]
        return network


class MicroBatchDependentMethod(ScalingMethod):
    def compute_factor(self, job):
        return 2 + (job.recipe.train.micro_batch_size or 0)


class TokenMeanLoss(LossMethod):
    name = "token-mean"

    def loss(self, scores):
        return scores["forget"].token_log_probs.mean()


class SummedErasure(ErasureMethod):
    name = "summed-erasure"
    options_type = TrainingOptions

    def erase(self, work):
        weights, images = work.trainable("kv"), work.images(work.forget, 2)

        def compute_summed_loss(batch, texts):
            return len(texts) * work.denoising(batch, texts)

        def compute_losses(step):
            batch = images.draw(2)
            yield from work.split_loss(compute_summed_loss, batch, batch.texts)

        work.minimise(compute_losses, weights, **self.options.schedule())
        return weights


def run_check(check, method, tmp_path_factory, settings=()):
    """Raises the check's failure. A skip is also a failure, since it would otherwise hide the calling test."""
    suite = type("Suite", (Conformance,), {"method": method})()
    try:
        getattr(suite, f"test_{check}")(make_trial_runner(method, tmp_path_factory, settings))
    except pytest.skip.Exception as skip:
        pytest.fail(f"Skipped: {skip}")


@pytest.mark.parametrize(
    ("method", "check", "message"),
    [
        (InfiniteLoss, "the_loss_is_finite", "diverged at step 1"),
        (NanMethod, "the_loss_is_finite", "not finite"),
        (ProjectorScalingMethod, "only_the_intended_weights_move", "modality_projection"),
        (DetachedLoss, "the_artifact_changes_the_model", "changes nothing"),
        (UnseededLoss, "the_same_seed_gives_the_same_result", "seed a generator"),
        (StatefulMethod, "the_artifact_reloads", "outside the artifact"),
        (PickleMethod, "the_artifact_reloads", "pickle"),
        (ProjectorScalingMethod, "the_fast_and_plain_paths_agree", "changes_vision"),
        (CacheDependentMethod, "the_fast_and_plain_paths_agree", "another result"),
        (SummedLoss, "the_micro_batch_size_does_not_matter", "mean over examples"),
        (TokenMeanLoss, "the_micro_batch_size_does_not_matter", "mean over examples"),
        (SummedErasure, "the_micro_batch_size_does_not_matter", "mean over examples"),
        (MicroBatchDependentMethod, "the_micro_batch_size_does_not_matter", "mean over examples"),
    ],
)
def test_check_fails_for_a_defective_method(tmp_path_factory, method, check, message):
    with pytest.raises((AssertionError, UnlearnError), match=message):
        run_check(check, method, tmp_path_factory)


@pytest.mark.parametrize(
    ("method", "settings", "reason"),
    [
        (ScalingMethod, [], "does not read train.micro_batch_size"),
        (PluginRegistry().get_method("uce"), [], "does not read train.micro_batch_size"),
        (SummedLoss, ["train.batch_size=1"], "cannot be split"),
    ],
)
def test_micro_batch_check_is_skipped_if_no_batch_can_be_split(tmp_path_factory, method, settings, reason):
    with pytest.raises(pytest.fail.Exception, match=f"Skipped: .*{reason}"):
        run_check("the_micro_batch_size_does_not_matter", method, tmp_path_factory, settings)
