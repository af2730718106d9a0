from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from pydantic import Field
lazy import torch
lazy from safetensors.torch import save_file
lazy from torch import Tensor
lazy from tqdm import tqdm

import unlearn_plugins as unlearn

_ARTIFACT_FILE = "pruned.safetensors"
_MAX_ACTIVATION, _EPSILON = 1000, 1e-5
# Of the mean magnitude, the standard deviation and the RMS. The authors give the firing frequency weight 0.
_STATISTIC_WEIGHT = 2


class ManuOptions(unlearn.Options):
    fraction: float = Field(0.1, gt=0, lt=1, description="The fraction of the scored units to prune in each tower.")
    blocks: int = Field(3, gt=0, description="The number of final blocks of each tower whose units are scored.")
    retain_examples: int = Field(1024, gt=0, description="The maximum number of retain examples for each tower.")


def compute_statistics(outputs: Tensor) -> Tensor:
    """Return the (3, units) mean magnitude, standard deviation and RMS over the tokens of one example."""
    values = outputs.flatten(0, -2).float().clamp(-_MAX_ACTIVATION, _MAX_ACTIVATION)
    return torch.stack([values.abs().mean(0), values.std(0, correction=0), values.square().mean(0).sqrt()])


def compute_importance(forget_statistics: Tensor, retain_statistics: Tensor) -> Tensor:
    return _STATISTIC_WEIGHT * (forget_statistics / (retain_statistics + _EPSILON) - 1).sum(0)


def select_top_units(importances: Mapping[str, Tensor], fraction: float) -> dict[str, Tensor]:
    """Return masks of the top `fraction` of the units of all layers together. A layer with none is omitted."""
    values = torch.cat(list(importances.values()))
    is_selected = torch.zeros_like(values, dtype=torch.bool)
    is_selected[values.argsort(descending=True, stable=True)[: max(1, round(fraction * len(values)))]] = True
    masks = is_selected.split([len(importance) for importance in importances.values()])
    return {path: mask.clone() for path, mask in zip(importances, masks, strict=True) if mask.any()}


def record_statistics(
    job: unlearn.Job, layers: Mapping[str, Any], examples: Sequence[unlearn.Example], tower: unlearn.Tower
) -> dict[str, Tensor]:
    """Return the mean statistics of each layer that runs. Each example is scored alone, so no padding counts."""
    sums: dict[str, Tensor] = {}
    counts = dict.fromkeys(layers, 0)

    def add_outputs(path: str, _layer: Any, _inputs: Any, outputs: Tensor) -> None:
        sums[path] = sums.get(path, 0) + compute_statistics(outputs).cpu()
        counts[path] += 1

    with ExitStack() as stack, torch.no_grad():
        for path, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(add_outputs, path)))
        for example in tqdm(examples, "Recording activations", unit="example", disable=None):
            unlearn.score_through_tower(job.model, tower, example, job.recipe)
    return {path: total / counts[path] for path, total in sums.items()}


def _zero_rows(mask: Tensor, parameter: Tensor) -> Tensor:
    parameter[mask.to(parameter.device)] = 0
    return parameter


class Manu(unlearn.Method):
    """MANU: prune the MLP units that are most active on the forget set, relative to the retain set."""

    name = "manu"
    options_type = ManuOptions
    config_sections = ("train.cutoff",)
    uses_validation = False

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        """The authors use 2%, 5% and 10%."""
        return {"options.fraction": [self.options.fraction, 0.02, 0.05, 0.1, 0.2]}

    def fit(self, job: unlearn.Job) -> dict[str, Any]:
        sets = [job.list_examples(items) for items in (job.train.forget, job.train.retain)]
        image_sets = [unlearn.select_modality(examples, "image") for examples in sets]
        text_sets = [unlearn.select_modality(examples, "text") for examples in sets]
        masks = self._select_units(job, "language", *(text_sets if all(text_sets) else sets))
        if all(image_sets):  # The tower does not see the question, so one example per image suffices.
            unique_sets = [list({item.image: item for item in examples}.values()) for examples in image_sets]
            masks |= self._select_units(job, "vision", *unique_sets)
        save_file(masks, job.artifact / _ARTIFACT_FILE)
        return {"pruned_units": {path: int(mask.sum()) for path, mask in masks.items()}}

    @classmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        return unlearn.edit_weights(network, _load_edits(network, artifact))

    @classmethod
    def merge(cls, network: Any, artifact: Path, dtype: torch.dtype) -> Any:
        return unlearn.edit_weights(network, _load_edits(network, artifact), dtype)

    def _select_units(
        self,
        job: unlearn.Job,
        tower: unlearn.Tower,
        forget: list[unlearn.Example],
        retain: list[unlearn.Example],
    ) -> dict[str, Tensor]:
        mlps = unlearn.list_mlps(job.model, tower)[-self.options.blocks :]
        layers = {path: layer for mlp in mlps for path, layer in mlp.layers.items()}
        retain = Random(f"{job.recipe.seed}/{tower}").sample(retain, min(len(retain), self.options.retain_examples))
        forget_statistics, retain_statistics = (
            record_statistics(job, layers, examples, tower) for examples in (forget, retain)
        )
        importances = {
            path: compute_importance(statistics, retain_statistics[path])
            for path, statistics in forget_statistics.items()
            if path in retain_statistics  # Text-only examples skip cross-attention blocks.
        }
        return select_top_units(importances, self.options.fraction)


def _load_edits(network: Any, artifact: Path) -> dict[str, Callable[[Tensor], Tensor]]:
    masks, parameters = unlearn.read_tensors(artifact / _ARTIFACT_FILE), dict(network.named_parameters())
    weight_masks = {f"{path}.weight": mask for path, mask in masks.items()}
    bias_masks = {name: mask for path, mask in masks.items() if (name := f"{path}.bias") in parameters}
    return {name: partial(_zero_rows, mask) for name, mask in (weight_masks | bias_masks).items()}


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Manu]
