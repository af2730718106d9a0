"""Generates replies in batches, through the disk cache."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from itertools import batched

from accelerate.utils import find_executable_batch_size

from unlearn_plugins.datasets.questions import Question, Reply
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.kernels.onednn_linear import use_onednn_linear
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.vlm.generation import generate_fast
from unlearn_plugins.vlm.plain import generate_plain
from unlearn_plugins.vlm.protocols import ChatModel

type QuestionGroup = dict[str, Question]
"""The questions about one image, or a single text-only question, by cache key."""


def generate_replies(
    model: ChatModel,
    groups: Sequence[QuestionGroup],
    batch_size: int,
    label: str | None,
    *,
    cache: DiskCache | None,
    cacheable_keys: Collection[str],
) -> dict[str, Reply]:
    """Return the reply for every key in `groups`. `batch_size` counts groups."""
    replies = {key: Reply(**json.loads(entry)) for key in cacheable_keys if cache and (entry := cache.get(key))}
    generate = generate_fast if model.family else generate_plain

    def generate_remaining(batch_size: int) -> None:
        remaining = [{key: group[key] for key in group if key not in replies} for group in groups]
        with make_progress_bar(label, sum(map(len, remaining)), "answer") as bar, use_onednn_linear(model.network):
            for batch in _make_batches(remaining, batch_size):
                for key, reply in zip(batch, generate(model, list(batch.values()), bar.update), strict=True):
                    replies[key] = reply
                    if cache and key in cacheable_keys:
                        cache.put(key, json.dumps(asdict(reply)).encode())

    if len(replies) < sum(map(len, groups)):
        find_executable_batch_size(generate_remaining, batch_size)()  # Retries after an out-of-memory error.
    return replies


def _make_batches(groups: Sequence[QuestionGroup], batch_size: int) -> Iterator[QuestionGroup]:
    """Merge the non-empty `groups` into batches, keeping image and text-only questions in separate batches."""
    partitions = group_by(filter(None, groups), lambda group: next(iter(group.values())).image is None)
    for partition in partitions.values():
        for batch in batched(partition, batch_size, strict=False):
            yield {key: question for group in batch for key, question in group.items()}
