"""Chooses the number of training samples per forward pass."""

import math
from functools import partial
from itertools import batched

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.vlm.batch import build_fast_batch, get_prefix_key
from unlearn_plugins.vlm.features import FrozenParts
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.schedule import TrainingSample

_DEFAULT_EXAMPLE_COUNT = 16
_MAX_HIDDEN_STATES = 25_000_000  # Tokens times width times layers. In float32, their activations take about 3 GB.
_CHARACTERS_PER_IMAGE = 300  # Text of this length has about as many tokens as an image in a small model.


def choose_micro_batch_size(model: VisionLanguageModel, steps: list[list[TrainingSample]], recipe: Recipe) -> int:
    """Larger matmuls are more efficient, so the default size doubles for a small model on short rows."""
    if recipe.train.micro_batch_size:
        return recipe.train.micro_batch_size
    default_size = math.ceil(_DEFAULT_EXAMPLE_COUNT / len(steps[0][0]))
    if not (model.family and model.cache and model.frozen_parts is FrozenParts.ALL) or len(steps[0]) <= default_size:
        return default_size
    micro_batches = (
        [example for sample in samples for example in sample.values()]
        for step in steps
        for samples in batched(step, 2 * default_size, strict=False)
    )
    largest = max(micro_batches, key=partial(_estimate_size, is_packed=recipe.fast.packing))
    token_count = build_fast_batch(model, largest, recipe).inputs["input_ids"].numel()
    config = model.network.config.get_text_config()
    state_count = token_count * config.hidden_size * config.num_hidden_layers
    return 2 * default_size if state_count <= _MAX_HIDDEN_STATES else default_size


def _estimate_size(examples: list[Example], *, is_packed: bool) -> int:
    """Estimate a padded batch's size in characters, since tokenizing every micro-batch would be slow."""
    rows = group_by(examples, get_prefix_key).values() if is_packed else [[example] for example in examples]
    max_width = max(sum(len(example.question + example.answer) for example in row) for row in rows)
    return len(rows) * (_CHARACTERS_PER_IMAGE + max_width)
