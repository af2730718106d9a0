from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import Field
lazy import torch
lazy from peft.utils.integrations import dequantize_module_weight
lazy from torch import Tensor
lazy from tqdm import tqdm

import unlearn_plugins as unlearn

from ..rmu import Rmu, RmuOptions
lazy from .paths import find_path


class MipEditorOptions(RmuOptions):
    scale: float = Field(10, gt=0, description="The L2 norm of the random target vector.")
    units: int = Field(5, gt=0, description="The number of units per layer on each forget example's path.")
    integration_steps: int = Field(4, gt=0, description="The passes per layer and example. 1 needs one for all layers.")
    prune: bool = Field(True, description="Whether the selected units are zeroed before they are trained.")


def create_row_factors(mlp: unlearn.Mlp, units: Tensor, *, prune: bool) -> dict[str, tuple[Tensor, Tensor]]:
    """Return LoRA factors in which `up` is one-hot, so that training `down` trains the input rows of `units`."""
    factors, unit_count = {}, mlp.output_layer.in_features
    for path, layer in list(mlp.layers.items())[:-1]:
        # A fused layer holds the gate's rows, and then the up projection's.
        rows = torch.cat([units + offset for offset in range(0, layer.out_features, unit_count)])
        up, down = torch.zeros(layer.out_features, len(rows)), torch.zeros(len(rows), layer.in_features)
        up[rows, torch.arange(len(rows))] = 1
        factors[path] = up, down
    if prune:  # Only the up projection: a unit whose gate is zero too would have no gradient.
        down[-len(units) :] = -dequantize_module_weight(layer).detach()[rows[-len(units) :]]
    return factors


class MipEditor(Rmu):
    """MIP-Editor: prune the MLP units on each forget example's most influential path, and retrain them with RMU."""

    name = "mip-editor"
    options_type = MipEditorOptions  # type: ignore[assignment]  # mypy compares the two constructors.
    modality = "image"

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        return {"options.prune": [self.options.prune, not self.options.prune]} | super().search_space(recipe)

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        return 0.5 * super().loss(scores)

    def create_adapter_factors(self, job: unlearn.Job) -> dict[str, tuple[Tensor, Tensor]]:
        examples, mlps = job.list_examples(job.train.forget), unlearn.list_mlps(job.model, "language")
        if (layer := self.options.layer) >= len(mlps):
            raise unlearn.UnlearnError(f"options.layer={layer} is past the language model's last, {len(mlps) - 1}.")
        text_examples = unlearn.select_modality(examples, "text")
        image_examples = unlearn.select_modality(examples, "image")
        # Later layers get no gradient from the loss, so their pruned units could not be retrained.
        factors = self._create_tower_factors(job, "language", mlps[: layer + 1], text_examples or image_examples)
        if job.recipe.lora.vision_tower and image_examples:
            factors |= self._create_tower_factors(job, "vision", unlearn.list_mlps(job.model, "vision"), image_examples)
        return factors

    def _create_tower_factors(
        self, job: unlearn.Job, tower: unlearn.Tower, mlps: list[unlearn.Mlp], examples: list[unlearn.Example]
    ) -> dict[str, tuple[Tensor, Tensor]]:
        select_units = partial(self._select_units, job, tower, mlps, examples)
        masks = unlearn.load_or_compute_tensors(job, f"{tower}-units", select_units)
        factors: dict[str, tuple[Tensor, Tensor]] = {}
        for index, mlp in enumerate(mlps):
            if len(units := masks[str(index)].nonzero()[:, 0]):
                factors |= create_row_factors(mlp, units, prune=self.options.prune)
        return factors

    def _select_units(
        self, job: unlearn.Job, tower: unlearn.Tower, mlps: list[unlearn.Mlp], examples: list[unlearn.Example]
    ) -> dict[str, Tensor]:
        """Return a mask of the union of the examples' paths, by the index in `mlps`."""

        def compute_score(example: unlearn.Example) -> Tensor:
            return -unlearn.score_through_tower(job.model, tower, example, job.recipe).cross_entropy[0]

        ranks, layers = job.hardware.ranks, [mlp.output_layer for mlp in mlps]
        masks = [torch.zeros(layer.in_features, dtype=torch.bool) for layer in layers]
        job.model.network.requires_grad_(False)
        with ranks.synchronize_errors():
            shard = ranks.shard_items(examples)
            for example in tqdm(shard, f"Finding {tower} paths", unit="example", disable=not ranks.is_main or None):
                path = find_path(
                    partial(compute_score, example),
                    layers,
                    unit_count=self.options.units,
                    step_count=self.options.integration_steps,
                    is_squared=tower == "vision",
                )
                for mask, units in zip(masks, path, strict=True):
                    mask[units.cpu()] = True
        masks_by_layer = zip(*ranks.gather(masks), strict=True)
        return {str(index): torch.stack(rank_masks).any(0) for index, rank_masks in enumerate(masks_by_layer)}


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [MipEditor]
