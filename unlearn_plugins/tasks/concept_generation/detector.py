"""The default detector: a binary head for each concept, on a pretrained ViT, trained on the model's own images."""

from collections.abc import Sequence
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, layer_norm

from unlearn_plugins.datasets.prompts import Prompt
from unlearn_plugins.diffusion.model import DiffusionModel
from unlearn_plugins.runtime.encoders import load_encoder
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.hashing import compute_mtime_fingerprint
from unlearn_plugins.utils.progress import make_progress_bar

_HOLDOUT_INTERVAL, _RIDGE = 5, 1e-3


class TrainedHeads:
    def __init__(self, model: DiffusionModel, prompts: Sequence[Prompt]) -> None:
        self._device, self._settings = model.network.device, model.settings
        self._prompts_by_concept = group_by(prompts, lambda prompt: prompt.concept)
        settings = self._settings
        backbone, texts = compute_mtime_fingerprint(settings.backbone), [prompt.text for prompt in prompts]
        concepts = [prompt.concept for prompt in prompts]  # A table can give the same texts other labels.
        dependencies = [backbone, settings.detector_side, settings.detector_images, texts, concepts]
        self._heads = model.get_cached_value(["detector", dependencies], lambda: self._train_heads(model))

    @property
    def accuracy(self) -> dict[str, float]:
        """The balanced accuracy of each concept's head on held-out images, as a percentage."""
        return {
            name: round(float(value), 1)
            for name, value in zip(self._prompts_by_concept, self._heads["accuracy"], strict=True)
        }

    def __call__(self, images: Sequence[Image.Image], concepts: Sequence[str]) -> list[bool]:
        logits, concept_order = (
            self._extract_features(images) @ self._heads["weight"] + self._heads["bias"],
            list(self._prompts_by_concept),
        )
        return [bool(row[concept_order.index(concept)] > 0) for row, concept in zip(logits, concepts, strict=True)]

    @cached_property
    def _encoder(self) -> tuple[Any, Any]:
        return load_encoder("diffusion.backbone", self._settings.backbone, self._device)

    @torch.no_grad()
    def _extract_features(self, images: Sequence[Image.Image]) -> Tensor:
        (network, processor), side = self._encoder, self._settings.detector_side
        pixels = processor(images=images, size={"height": side, "width": side}, return_tensors="pt").pixel_values
        states = network(pixels.to(network.device), interpolate_pos_encoding=True).last_hidden_state
        features = torch.cat([states[:, 0], states[:, 1:].mean(1)], -1).cpu()
        return layer_norm(features, features.shape[1:])

    def _train_heads(self, model: DiffusionModel) -> dict[str, Tensor]:
        count = self._settings.detector_images
        requests = [
            (prompt.text, f"detector {index}")
            for prompts in self._prompts_by_concept.values()
            for index, prompt in enumerate(islice(cycle(prompts), count))
        ]
        latents, features = model.render(requests, "Generating the detector's images"), []
        with make_progress_bar("Training the detector", len(latents), "image") as bar:
            for batch in latents.split(self._settings.batch_size):
                features.append(self._extract_features(model.decode(batch)))
                bar.update(len(batch))
        inputs, labels = torch.cat(features), torch.eye(len(self._prompts_by_concept)).repeat_interleave(count, 0)
        is_held_out = torch.arange(len(inputs)) % count % _HOLDOUT_INTERVAL == 0
        weight, bias = fit_heads(inputs[~is_held_out], labels[~is_held_out])
        is_correct, positives = (
            ((inputs[is_held_out] @ weight + bias > 0) == labels[is_held_out]).float(),
            labels[is_held_out],
        )
        accuracy = 50 * sum((is_correct * mask).sum(0) / mask.sum(0) for mask in (positives, 1 - positives))
        return {"weight": weight, "bias": bias, "accuracy": torch.as_tensor(accuracy)}


@torch.enable_grad()
def fit_heads(inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Fits a class-balanced logistic regression to each column of `labels`."""
    weight = torch.zeros(inputs.shape[1], labels.shape[1], requires_grad=True)
    bias = torch.zeros(labels.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")
    positive_weight = (1 - labels).sum(0) / labels.sum(0)

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        value = binary_cross_entropy_with_logits(inputs @ weight + bias, labels, pos_weight=positive_weight)
        (value := value + _RIDGE * weight.square().sum() / labels.shape[1]).backward()
        return value

    optimizer.step(compute_loss)
    return weight.detach(), bias.detach()
