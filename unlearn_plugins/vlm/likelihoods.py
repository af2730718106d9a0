"""Teacher-forced log-probabilities at answer positions, without gradients."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from accelerate.utils import find_executable_batch_size
from torch import Tensor

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.vlm.batch import get_prefix_key
from unlearn_plugins.vlm.protocols import ChatModel
from unlearn_plugins.vlm.scoring import Scores, score_examples

type IndexedExample = tuple[int, Example]

_MAX_BATCH_ANSWER_TOKENS = 512  # Their float32 logits take 0.3 GB with a vocabulary of 150,000.
_MIN_VARIANCE = 1e-6


@dataclass(frozen=True)
class TokenPredictions:
    """Part of the next-token distribution at each token of an answer and at its end-of-turn token, on the CPU."""

    token_ids: Tensor
    """(tokens, k)"""
    log_probs: Tensor
    """(tokens, k): the float32 log-probabilities of `token_ids`, normalized over the entire vocabulary."""
    greedy_ids: Tensor
    """(tokens,): the most probable token of the entire vocabulary."""
    labels: Tensor
    """(tokens,): the answer's own tokens."""

    @classmethod
    def from_scores(cls, scores: Scores, tokens: int | Tensor) -> TokenPredictions:
        """`tokens` is the number of most probable tokens to keep, or the (tokens, k) IDs to keep."""
        log_probs = scores.log_distribution
        if isinstance(tokens, int):
            tokens = log_probs.topk(min(tokens, log_probs.shape[-1])).indices
        selected = log_probs.gather(-1, tokens.to(log_probs.device))
        return cls(tokens.cpu(), selected.cpu(), log_probs.max(-1).indices.cpu(), scores.labels.cpu().clone())

    @classmethod
    def from_bytes(cls, content: bytes) -> TokenPredictions:
        return cls(**safetensors.torch.load(content))

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(vars(self))


@dataclass(frozen=True)
class AnswerScores:
    """One value per token of a teacher-forced answer, without its end-of-turn token."""

    log_probs: tuple[float, ...]
    z_scores: tuple[float, ...]
    """Each log-probability, standardized by the mean and variance of log p under the model's own distribution."""
    is_greedy: tuple[bool, ...]
    """Whether the token is the most probable one."""
    end_log_prob: float
    """The log-probability of the end-of-turn token."""

    @classmethod
    def from_scores(cls, scores: Scores) -> AnswerScores:
        log_distribution, log_probs = scores.log_distribution, scores.token_log_probs
        probabilities = log_distribution.exp()
        finite = log_distribution.masked_fill(probabilities == 0, 0)  # A masked logit would give 0 * inf.
        means = (probabilities * finite).sum(-1)
        variances = (probabilities * (finite - means[:, None]).square()).sum(-1)
        z_scores = (log_probs - means) / variances.clamp_min(_MIN_VARIANCE).sqrt()
        is_greedy = log_distribution.argmax(-1) == scores.labels
        count = max(1, len(log_probs) - 1)  # An empty answer has only the end-of-turn token.
        return cls(
            tuple(log_probs[:count].tolist()),
            tuple(z_scores[:count].tolist()),
            tuple(is_greedy[:count].tolist()),
            float(log_probs[-1]),
        )


def score_answers(
    model: Any, examples: Sequence[Example], recipe: Recipe, label: str | None = None
) -> list[AnswerScores]:
    """The answers of one image share its tokens, and those of one question share that too. Every rank must call it."""
    distinct = list(dict.fromkeys(examples))

    def score_shard(shard: list[IndexedExample]) -> dict[int, AnswerScores]:
        with make_progress_bar(label if model.ranks.is_main else None, len(shard), "answer") as bar:

            def summarize(_: int, scores: Scores) -> AnswerScores:
                bar.update()
                return AnswerScores.from_scores(scores)

            return reduce_scores(model, shard, recipe, summarize)

    by_example = dict(zip(distinct, map_shards(model.ranks, distinct, score_shard), strict=True))
    return [by_example[example] for example in examples]


def map_shards[Value](
    ranks: Ranks, examples: Sequence[Example], compute: Callable[[list[IndexedExample]], dict[int, Value]]
) -> list[Value]:
    """Call `compute` on this rank's shard, and return the values of all ranks in the order of `examples`."""
    with ranks.synchronize_errors():
        groups = list(group_by(enumerate(examples), lambda pair: get_prefix_key(pair[1])).values())
        local_values = compute([pair for group in ranks.shard_items(groups) for pair in group])
    values = {index: value for part in ranks.gather(local_values) for index, value in part.items()}
    return [values[index] for index in range(len(examples))]


@torch.no_grad()
def reduce_scores[Value](
    model: ChatModel, examples: Sequence[IndexedExample], recipe: Recipe, reduce: Callable[[int, Scores], Value]
) -> dict[int, Value]:
    """Score `examples` in batches of up to `eval.batch_size`, without truncation. Map each index to `reduce` of it."""
    recipe = recipe.model_copy(update={"train": recipe.train.model_copy(update={"cutoff": sys.maxsize})})
    values: dict[int, Value] = {}

    def score_batch(batch: Sequence[IndexedExample]) -> None:
        # One group per example, so that only one float32 copy of an answer's logits exists at a time.
        scores = score_examples(model.network, model, {str(index): [example] for index, example in batch}, recipe)
        for index, _ in batch:
            values[index] = reduce(index, scores.pop(str(index)))

    def score_remaining(batch_size: int) -> None:
        remaining = [(index, example) for index, example in examples if index not in values]
        # Not every model can mix image and text-only rows.
        for group in group_by(remaining, lambda pair: pair[1].image is None).values():
            for batch in _make_batches(model, group, batch_size):
                score_batch(batch)

    find_executable_batch_size(score_remaining, recipe.eval.batch_size)()  # Retries after an out-of-memory error.
    return values


def _make_batches(
    model: ChatModel, examples: Sequence[IndexedExample], batch_size: int
) -> Iterator[list[IndexedExample]]:
    """Split the non-empty `examples`. An answer above `_MAX_BATCH_ANSWER_TOKENS` is a batch of its own.

    An image's examples start a new batch unless all of them fit, since each further batch repeats its tokens.
    """
    batch: list[IndexedExample] = []
    token_count = 0
    for group in group_by(examples, lambda pair: get_prefix_key(pair[1])).values():
        lengths = [len(model.chat.find_answer_span(example, sys.maxsize)) for _, example in group]
        for position, (pair, length) in enumerate(zip(group, lengths, strict=True)):
            added_count, added_tokens = (1, length) if position else (len(group), sum(lengths))
            if batch and (
                len(batch) + added_count > batch_size or token_count + added_tokens > _MAX_BATCH_ANSWER_TOKENS
            ):
                yield batch
                batch, token_count = [], 0
            batch.append(pair)
            token_count += length
    yield batch
