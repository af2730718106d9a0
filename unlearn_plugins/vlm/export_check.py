"""Loads an export with plain Transformers, and compares its answers and its processor with the run's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor, LogitsProcessor, LogitsProcessorList

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.export import Agreement, ComparedAnswer, ExpectedAnswer
from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.runtime.checkpoint_loading import explain_errors
from unlearn_plugins.runtime.checkpoint_sources import resolve_config_directory
from unlearn_plugins.runtime.hardware import Hardware
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.vlm.chat import Chat
from unlearn_plugins.vlm.loading import assemble_model
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.plain import generate_plain
from unlearn_plugins.vlm.processor_loading import load_processor

# The largest logit gap that rounding explains, in standard deviations of one position's logits.
_FULL_PRECISION_TOLERANCE, _REDUCED_PRECISION_TOLERANCE = 0.02, 0.25
_MAX_CANDIDATE_TOKENS = 16
_INCOMPLETE_CHARACTER = "\ufffd"


def compare_answers(
    directory: Path, recipe: Recipe, hardware: Hardware, expected: Sequence[ExpectedAnswer], *, is_full_precision: bool
) -> list[ComparedAnswer]:
    model = _load_export(directory, recipe, hardware)
    tolerance = _FULL_PRECISION_TOLERANCE if is_full_precision else _REDUCED_PRECISION_TOLERANCE
    compared = []
    with make_progress_bar("Checking the export", len(expected), "answer") as bar:
        for answer in expected:
            reply = _generate_reply(model, answer, tolerance=0)
            agreement: Agreement = "identical"
            if not is_consistent(reply, answer.reply):
                is_explained = is_consistent(_generate_reply(model, answer, tolerance), answer.reply)
                agreement = "rounding" if is_explained else "different"
            compared.append(ComparedAnswer(answer, reply.text, agreement))
            bar.update()
    return compared


def describe_tiling_changes(model: VisionLanguageModel, recipe: Recipe) -> list[str]:
    """One sentence if `tiling=false` changed the base model's image processor, and otherwise none."""
    directory = resolve_config_directory(recipe.model, model.revision)
    original = load_processor(recipe, model.revision, directory, model.network.config).image_processor.to_dict()
    current = model.processor.image_processor.to_dict()
    changes = [f"{key} from {old} to {current.get(key)}" for key, old in original.items() if current.get(key) != old]
    if not changes:
        return []
    return [
        f"The processor's tiling is changed, to match the run's tiling=false: {', '.join(changes)}. "
        "The scores do not apply with the base model's processor."
    ]


def is_consistent(actual: Reply, expected: Reply) -> bool:
    """Whether they can be the same answer. A truncated reply is only a prefix, and may end inside a character."""
    return actual.text == expected.text or any(
        other.text.startswith(prefix.text.rstrip(_INCOMPLETE_CHARACTER) or prefix.text)
        for prefix, other in ((actual, expected), (expected, actual))
        if prefix.truncated and prefix.text  # A broken model may generate only special tokens.
    )


class _TieBreaker(LogitsProcessor):
    """Among the tokens within `tolerance` of the largest logit, selects one that continues the `expected` reply.

    A run stores text, not tokens, so teacher forcing could score a tokenization that the run did not generate.
    """

    def __init__(self, chat: Chat, expected: Reply, tolerance: float) -> None:
        self._chat, self._expected, self._tolerance = chat, expected, tolerance
        self._tokens: list[int] = []

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        self._tokens.append(token := self._select_token(scores[0]))
        return torch.full_like(scores, -torch.inf).index_fill(1, torch.tensor([token]), 0)

    def _select_token(self, logits: Tensor) -> int:
        text = self._chat.decode_reply(self._tokens).text
        if self._expected.truncated and text and text.startswith(self._expected.text):  # Nothing is left to compare.
            return min(self._chat.end_tokens)
        if not self._tolerance:
            return int(logits.argmax())
        values, tokens = logits.topk(_MAX_CANDIDATE_TOKENS)
        candidates = tokens[values >= values[0] - self._tolerance * logits[logits.isfinite()].std()].tolist()

        def rank_token(token: int) -> tuple[bool, bool]:
            """A token that adds no complete character is consistent with any reply, so it ranks lower."""
            reply = self._chat.decode_reply([*self._tokens, token])
            is_progress = not reply.truncated or (reply.text != text and self._expected.text.startswith(reply.text))
            return (is_possible := is_consistent(reply, self._expected)), is_possible and is_progress

        return max(candidates or tokens[:1].tolist(), key=rank_token)  # There is no candidate if a logit is NaN.


def _generate_reply(model: VisionLanguageModel, answer: ExpectedAnswer, tolerance: float) -> Reply:
    processors = LogitsProcessorList([_TieBreaker(model.chat, answer.reply, tolerance)])
    return generate_plain(model, [answer.question], lambda _: None, logits_processor=processors)[0]


def _load_export(directory: Path, recipe: Recipe, hardware: Hardware) -> VisionLanguageModel:
    """With none of this package's repairs, kernels or caches, as a user of the export loads it."""
    with explain_errors("Transformers cannot load the export, so nothing was written"):
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            directory, output_loading_info=True, trust_remote_code=False
        )
        network, report = loaded
        if names := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
            raise UnlearnError(f"its tensors do not match its architecture, starting with {names[0]}.")
        processor = AutoProcessor.from_pretrained(directory, trust_remote_code=False)
    return assemble_model(recipe, hardware, network, processor, None, "", None)
