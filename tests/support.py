"""Helpers that several test files use."""

import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file

from unlearn_plugins.cli import main
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.loading import read_image_dataset
from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.engine.fitting import fit_artifact
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.engine.runner import Runner
from unlearn_plugins.engine.session import Session
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.storage.run_directory import RunDirectory

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
METHODS = ["ga", "gd", "kl", "po"]
SMALL_SAE = ["sae.steps=30", "sae.batch_size=64", "sae.warmup_steps=2", "sae.buffer_images=4", "sae.learning_rate=1e-2"]
SAUCE = ["recipe=sauce", *SMALL_SAE]
SAUCE_AUTO = ["recipe=sauce-auto", *SMALL_SAE, "options.steps=3"]
ENCODER_EDIT = ["recipe=encoder-edit", "options.steps=3", "options.collages=2", "options.budget=100"]


class RecipeHarness:
    """Runs recipes on a tiny model, inside a temporary directory."""

    def __init__(self, directory, model, data):
        self.directory, self.model_directory, self.data = directory, model, data

    def arguments(self, *overrides):
        return [
            "recipe=po.yaml",
            f"model={self.model_directory}",
            f"data={self.data}",
            f"cache.directory={self.directory / 'cache'}",
            f"output={self.directory / 'run'}",
            "forget=banana",
            "device=cpu",
            "dtype=float32",
            "threads=1",
            "lora.rank=4",
            "lora.alpha=8",
            "train.epochs=2",
            "train.batch_size=8",
            "eval.description_tokens=10",
            "eval.answer_tokens=4",
            "train.replay=0",
            "eval.leaks=false",
            "eval.general=false",
            "eval.scenes=false",
            *overrides,
        ]

    def plan(self, *overrides, plugins=()):
        return make_plan(self.arguments(*overrides), PluginRegistry(*plugins))

    def load(self, *overrides, plugins=()):
        plan = self.plan(*overrides, plugins=plugins)
        model = plan.backend.load_model(plan.recipe, set_up_hardware(plan.recipe))
        return plan, plan.backend.prepare_for_method(model, plan.method_type)

    def fit(self, *overrides, plugins=()):
        plan, model = self.load(*overrides, plugins=plugins)
        plan.directory.path.mkdir(exist_ok=True)
        fit_artifact(Session.open(plan, PluginRegistry(*plugins)), model)
        return plan.directory

    def run(self, *overrides, plugins=()):
        plan = self.plan(*overrides, plugins=plugins)
        Runner(PluginRegistry(*plugins)).execute(plan)
        return plan.directory

    def cli(self, *overrides):
        return main(["run", *self.arguments(*overrides)])


def read_dataset(data, *overrides):
    """The data as a run reads it."""
    dataset = read_image_dataset(load_recipe(["recipe=po", f"data={data}", *overrides]))
    dataset.validation_report.raise_first_problem()
    return dataset


def make_stub_model(answer):
    """A stand-in for a model, whose reply is a function of the `Question`."""
    return SimpleNamespace(
        has_weights=True,
        supports_prefill=True,
        supports_sampling=True,
        ranks=Ranks(),
        generate=lambda questions, *_: [Reply(answer(question), False) for question in questions],
    )


def read_results(run: RunDirectory):
    """The latest evaluation's results.json."""
    return run.get_evaluation().results.model_dump(mode="json")


def read_records(run: RunDirectory, name="answers"):
    return run.get_evaluation().read_records(name)


def read_adapter_weights(run: RunDirectory):
    return load_file(run.artifact / "adapter_model.safetensors")


def read_sae_weights(run: RunDirectory):
    return load_file(Path(run.read_training()["sae"]["path"]) / "sae.safetensors")


def compute_relative_difference(actual, expected):
    """The worst over tensors, so that a fault in one small layer cannot hide."""
    assert actual.keys() == expected.keys()
    return max(float((actual[name] - expected[name]).norm() / expected[name].norm()) for name in expected)


def take_snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def randomize_adapter(network):
    """A fresh adapter changes nothing, and half its gradients are zero."""
    generator = torch.Generator().manual_seed(1)
    for name, parameter in network.named_parameters():
        if "lora_B" in name:
            parameter.data = 0.05 * torch.randn(parameter.shape, generator=generator).to(parameter.device)


def build_conversation(question, answer=None):
    turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
    return turns if answer is None else [*turns, {"role": "assistant", "content": [{"type": "text", "text": answer}]}]


def build_plain_inputs(processor, image, question, answer=None):
    """One example as Transformers itself prepares it, from pixels."""
    turns = build_conversation(question, answer)
    turns[0]["content"][0]["image"] = image.load()
    return processor.apply_chat_template(
        turns, add_generation_prompt=answer is None, tokenize=True, return_dict=True, return_tensors="pt"
    )
