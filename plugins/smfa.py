import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from pydantic import Field
lazy import torch
lazy from safetensors.torch import save_file
lazy from torch import Tensor

import unlearn_plugins as unlearn

from .po import PreferenceOptimisation

_FACTORS_FILE, _SETTINGS_FILE, _FORMAT = "adapters.safetensors", "smfa.json", 1
_PEFT_PREFIX = "base_model.model."


class SmfaOptions(unlearn.RefusalOptions):
    image_k: float = Field(5, ge=0, description="The relative size above which a conflicting image update is zeroed.")
    text_k: float = Field(10, ge=0, description="The same threshold for the text-only adapter.")


def sculpt_update(update: Tensor, retain_update: Tensor, k: float) -> Tensor:
    """Zero the entries that oppose `retain_update` and, with both scaled to unit norm, exceed `k` times its size."""
    is_large = update.abs() * retain_update.norm() > k * update.norm() * retain_update.abs()
    return update.masked_fill((update.sign() * retain_update.sign() < 0) & is_large, 0)


class _RetainLoss(unlearn.LossMethod):
    def examples(self, forget: unlearn.Example, retain: unlearn.Example, random: Random) -> dict[str, unlearn.Example]:
        return {"retain": retain}

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        return scores["retain"].cross_entropy.mean()


class Smfa(PreferenceOptimisation):
    """SMFA: train refusal adapters, and zero their entries that conflict with an adapter for the retain set."""

    name = "smfa"
    options_type = SmfaOptions  # type: ignore[assignment]  # mypy compares the two constructors.

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        return {"options.image_k": [self.options.image_k, 20]} | super().search_space(recipe)

    def count_epoch_steps(self, train: unlearn.Split, batch_size: int) -> int:
        """That of the refusal adapter with the most pairs."""
        stages = self._create_stages(train)
        return max(stage.count_epoch_steps(train, batch_size) for name, stage in stages.items() if name != "retain")

    def updates(self, recipe: unlearn.Recipe, train: unlearn.Split) -> int:
        return sum(stage.updates(recipe, train) for stage in self._create_stages(train).values())

    def fit(self, job: unlearn.Job) -> dict[str, Any]:
        """A `job.stop_at` stops each adapter at the same fraction of its own schedule."""
        total, losses, directories = self.updates(job.recipe, job.train), list[float](), {}

        def report_step(step: int, _: int, loss: float) -> None:
            job.on_step(len(losses) + step, total, loss)

        for name, stage in self._create_stages(job.train).items():
            stop = math.ceil(stage.updates(job.recipe, job.train) * (job.stop_at or total) / total)
            checkpoints = job.checkpoints / name
            directories[name] = checkpoints / f"adapter-{stop}"
            stage_job = replace(job, artifact=directories[name], checkpoints=checkpoints, stop_at=stop)
            losses += _train_stage(stage, replace(stage_job, on_step=report_step))
        job.hardware.ranks.run_on_main(lambda: self._save_artifact(job, directories))
        return {"steps": len(losses), "losses": losses}

    @classmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        return unlearn.edit_weights(network, _load_edits(artifact))

    @classmethod
    def merge(cls, network: Any, artifact: Path, dtype: torch.dtype) -> Any:
        return unlearn.edit_weights(network, _load_edits(artifact), dtype)

    def _create_stages(self, train: unlearn.Split) -> dict[str, unlearn.LossMethod]:
        stages: dict[str, unlearn.LossMethod] = {}
        for modality in ("image", "text"):
            if unlearn.select_modality(train.forget, modality):
                stages[modality] = PreferenceOptimisation(self.options)
                stages[modality].modality = modality
        return stages | {"retain": _RetainLoss(self.options)}

    def _save_artifact(self, job: unlearn.Job, directories: Mapping[str, Path]) -> None:
        """The sculpted update is as large as the model, so only its low-rank inputs are stored."""
        factors = {
            f"{name}/{key.removeprefix(_PEFT_PREFIX)}": factor
            for name, directory in directories.items()
            for key, factor in unlearn.read_tensors(directory / "adapter_model.safetensors").items()
        }
        save_file(factors, job.artifact / _FACTORS_FILE)
        thresholds = {"image": self.options.image_k, "text": self.options.text_k}
        settings = {
            "format": _FORMAT,
            "scale": job.recipe.lora.alpha / job.recipe.lora.rank,
            "k": {name: k for name, k in thresholds.items() if name in directories},
        }
        (job.artifact / _SETTINGS_FILE).write_text(json.dumps(settings))


def _train_stage(stage: unlearn.LossMethod, job: unlearn.Job) -> list[float]:
    """Save an adapter in `job.artifact` and return its losses. One that an interrupted run finished is reused."""

    def train_adapter() -> dict[str, Tensor]:
        model = replace(job.model, network=unlearn.copy_with_shared_weights(job.model.network))
        return {"losses": torch.tensor(stage.fit(replace(job, model=model))["losses"], dtype=torch.float64)}

    return unlearn.load_or_compute_tensors(job, f"losses-{job.stop_at}", train_adapter)["losses"].tolist()


def _load_edits(artifact: Path) -> dict[str, Callable[[Tensor], Tensor]]:
    settings = unlearn.read_versioned(artifact / _SETTINGS_FILE, _FORMAT)
    factors = unlearn.read_tensors(artifact / _FACTORS_FILE)

    def add_update(path: str, weight: Tensor) -> Tensor:
        def compute_update(name: str) -> Tensor:
            up, down = (factors[f"{name}/{path}.{factor}.weight"].to(weight) for factor in ("lora_B", "lora_A"))
            return settings["scale"] * up @ down

        retain_update = compute_update("retain")
        updates = [sculpt_update(compute_update(name), retain_update, k) for name, k in settings["k"].items()]
        return weight + torch.stack(updates).mean(0)

    paths = {key.partition("/")[2].rpartition(".lora_")[0] for key in factors}
    return {f"{path}.weight": partial(add_update, path) for path in paths}


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Smfa]
