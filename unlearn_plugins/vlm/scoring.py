"""Scores examples in one forward pass, and exposes the results to a loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.batch import build_fast_batch
from unlearn_plugins.vlm.plain import build_plain_batch
from unlearn_plugins.vlm.protocols import ChatModel

Loss = Tensor
"""A scalar tensor. The alias lets a plugin annotate its loss without importing torch."""


@dataclass(frozen=True)
class Scores:
    """The model's predictions for some examples, with their scored tokens concatenated along the first axis."""

    logits: Tensor
    """(tokens, vocabulary): the logits that predict each scored token."""
    labels: Tensor
    """(tokens,): the ID of each scored token."""
    lengths: Tensor
    """(examples,): the number of scored tokens of each example."""
    hidden_states: tuple[Tensor, ...] = ()
    """One (tokens, width) tensor for the embeddings and each layer, if the method sets `hidden_states`."""
    _reference: Scores | None = None
    examples: Sequence[Example] = ()
    """The examples that were scored."""

    @property
    def reference(self) -> Scores:
        """The base model's scores for the same examples."""
        if self._reference is None:
            raise AttributeError("Name these examples in the method's `reference_for` to get their reference.")
        return self._reference

    @cached_property
    def log_distribution(self) -> Tensor:
        """(tokens, vocabulary): the log-softmax of `logits`, in float32."""
        return self.logits.log_softmax(-1, dtype=torch.float32)

    @property
    def token_log_probs(self) -> Tensor:
        """(tokens,): the log-probability of each label."""
        return self.log_distribution.gather(-1, self.labels[:, None])[:, 0]

    @property
    def log_probs(self) -> Tensor:
        """(examples,): the log-probability of each complete answer."""
        return self.sum_per_example(self.token_log_probs)

    @property
    def cross_entropy(self) -> Tensor:
        """(examples,): each example's mean cross-entropy."""
        return -self.mean_per_example(self.token_log_probs)

    def compute_kl_divergence(self, *, reverse: bool = False) -> Tensor:
        """(tokens,): KL(reference ‖ current) at each scored token or, with `reverse`, KL(current ‖ reference)."""
        first, second = (self, self.reference) if reverse else (self.reference, self)
        return (first.log_distribution.exp() * (first.log_distribution - second.log_distribution)).sum(-1)

    def layer_output(self, layer: int) -> Tensor:
        """(tokens, width): the float32 output of `layer`, counted from 0. The last layer's output is normalized."""
        if not self.hidden_states:
            raise AttributeError("Set the method's `hidden_states` to get a layer's output.")
        if not 0 <= layer < (layer_count := len(self.hidden_states) - 1):
            raise UnlearnError(f"The language model has no layer {layer}: its layers are 0 to {layer_count - 1}.")
        return self.hidden_states[layer + 1].float()

    def sum_per_example(self, per_token: Tensor) -> Tensor:
        return torch.stack([part.sum() for part in per_token.split(self.lengths.tolist())])

    def mean_per_example(self, per_token: Tensor) -> Tensor:
        return self.sum_per_example(per_token) / self.lengths

    def with_reference(self, reference: Scores) -> Scores:
        return replace(self, _reference=reference)


def score_examples(
    forward: Any,
    model: ChatModel,
    groups: Mapping[str, Sequence[Example]],
    recipe: Recipe,
    hidden_states: bool = False,
) -> dict[str, Scores]:
    """`forward` is the outermost wrapper of `model.network`: DDP and ZeRO track only calls that go through it."""
    examples = [example for group in groups.values() for example in group]
    is_text_only = not any(example.image for example in examples)
    if hidden_states and is_text_only and model.family and model.family.image_fusion == "cross_attention":
        raise UnlearnError(
            f"{model.family.name} skips its cross-attention layers in a text-only batch, which would renumber "
            "`hidden_states`. Include an example with an image."
        )
    batch = (
        build_fast_batch(model, examples, recipe)
        if model.family
        else build_plain_batch(model, examples, recipe.train.cutoff)
    )
    device, logit_mask = model.network.device, batch.logits_to_keep
    inputs = batch.inputs if logit_mask is None else {**batch.inputs, "logits_to_keep": logit_mask.to(device)}
    output = forward(**inputs, output_hidden_states=hidden_states, use_cache=False)

    predictor_indices = batch.predictor_indices.to(device)
    logit_indices = predictor_indices
    if logit_mask is not None:
        logit_indices = (logit_mask.flatten().cumsum(0) - 1)[batch.predictor_indices].to(device)
    lengths = torch.tensor(batch.lengths).split([len(group) for group in groups.values()])
    token_counts = [int(group_lengths.sum()) for group_lengths in lengths]
    logits = output.logits.flatten(0, -2).index_select(0, logit_indices).split(token_counts)
    labels = batch.labels.to(device).split(token_counts)
    layers = [layer.flatten(0, 1)[predictor_indices].split(token_counts) for layer in output.hidden_states or ()]
    return {
        name: Scores(
            logits[index],
            labels[index],
            lengths[index].to(device),
            tuple(layer[index] for layer in layers),
            examples=group,
        )
        for index, (name, group) in enumerate(groups.items())
    }
