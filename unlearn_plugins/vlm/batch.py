"""The inputs of one teacher-forced forward pass, and their construction on the fast path."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.vlm import used_tokens
from unlearn_plugins.vlm.packing import pack_sequences
from unlearn_plugins.vlm.protocols import ChatModel

_TEXT_QUESTIONS_PER_ROW = 5


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]
    predictor_indices: Tensor
    """For each scored token, the index in the flattened rows of the position that predicts it."""
    labels: Tensor
    lengths: list[int]
    """The number of scored tokens of each example."""
    logits_to_keep: Tensor | None = None
    """A boolean mask over the rows of the positions to project to the vocabulary. None projects all positions."""


def get_prefix_key(example: Example) -> tuple[str, str]:
    """Return a key that is equal for the examples of one image, or of one text-only question."""
    return ("image", example.image.digest) if example.image else ("text", example.question)


def _assign_rows(examples: Sequence[Example]) -> list[tuple[str, str]]:
    """Return each example's row key. Beside images, text-only questions share rows, which would be mostly padding."""
    keys = [get_prefix_key(example) for example in examples]
    if not any(example.image for example in examples):
        return keys
    text_keys = dict.fromkeys(key for key, example in zip(keys, examples, strict=True) if not example.image)
    shared_keys = {key: row[0] for row in batched(text_keys, _TEXT_QUESTIONS_PER_ROW, strict=False) for key in row}
    return [shared_keys.get(key, key) for key in keys]


def build_fast_batch(model: ChatModel, examples: Sequence[Example], recipe: Recipe) -> Batch:
    features, device = model.features, model.network.device
    keys = _assign_rows(examples)
    sources = {key: example.image for key, example in zip(keys, examples, strict=True)}
    images = {key: features[source] for key, source in sources.items() if source}
    sequences = [
        model.chat.encode_example(images[key].tokens if key in images else [], example, recipe.train.cutoff)
        for key, example in zip(keys, examples, strict=True)
    ]
    row_keys = [(key, 0 if recipe.fast.packing else index) for index, key in enumerate(keys)]
    packed = pack_sequences(sequences, row_keys, model.chat.padding_id)

    rows = [key for key, _ in dict.fromkeys(row_keys)]
    row_images = features.fill_text_rows([images.get(key) for key in rows])
    layouts = [image.layout for image in row_images]
    inputs = {
        "input_ids": packed.input_ids.to(device),
        "attention_mask": packed.build_attention_mask(model.network.dtype, device),
        **features.build_position_inputs(packed.position_ids.to(device), model.chat, layouts),
        **features.build_image_inputs([sources[key] for key in rows], row_images, device),
    }
    if recipe.fast.answer_logits and features.family.text_blocks:
        inputs[used_tokens.KEYWORD] = used_tokens.UsedTokens(
            packed.token_indices.to(device), packed.predictor_indices.unique().to(device)
        )
    predictor_mask = torch.zeros_like(packed.input_ids, dtype=torch.bool)
    predictor_mask.view(-1)[packed.predictor_indices] = True
    lengths = [len(sequence.scored_indices) for sequence in sequences]
    logits_to_keep = predictor_mask if recipe.fast.answer_logits else None
    return Batch(inputs, packed.predictor_indices, packed.labels, lengths, logits_to_keep)
