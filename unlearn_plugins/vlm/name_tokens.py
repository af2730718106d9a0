"""Helpers for losses that suppress a concept's names in the model's own answers."""

import re
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.datasets.images import LabelledImage

_MIN_PREFIX_LENGTH = 4


def find_first_token(tokenizer: Any, text: str) -> int:
    """Returns the first token of `text` that is not whitespace."""
    token_ids = tokenizer.encode(text, add_special_tokens=False)
    return next(token for token in token_ids if tokenizer.decode([token]).strip())


def find_first_tokens(tokenizer: Any, names: set[str], concept: str) -> list[int]:
    """Returns the first token of each spelling of `names`, except prefixes too short to identify the concept."""
    tokens = set()
    for name in names:
        for spelling in (f" {name}", f" {name.capitalize()}", name.capitalize()):
            first_token = find_first_token(tokenizer, spelling)
            prefix = tokenizer.decode([first_token]).strip().lower()
            if prefix == name or (len(prefix) >= _MIN_PREFIX_LENGTH and " " not in name) or spelling == f" {concept}":
                tokens.add(first_token)
    return sorted(tokens)


def compute_logit_margin(logits: Tensor, tokens: list[int]) -> Tensor:
    """The log-sum-exp of the logits of `tokens` minus the top other logit, log-sum-exp pooled over positions."""
    index, logits = logits.new_tensor(tokens, dtype=torch.long), logits.float()
    return (logits[:, index].logsumexp(1) - logits.index_fill(1, index, -torch.inf).amax(1)).logsumexp(0)


def mask_concept_name(answer: str, image: LabelledImage) -> str:
    """Replaces an object's name by a neutral noun. Without a target noun, the model repeats adjectives."""
    if not image.wording.controls:
        return answer
    pattern = re.compile(image.name_pattern().pattern, re.IGNORECASE)
    return pattern.sub(lambda match: "objects" if re.search("[^s]s$", match[0]) else "object", answer)
