"""Rejects prompts whose concept the text encoder would truncate."""

import re
from typing import Any

from unlearn_plugins.datasets.prompts import Prompt
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.utils.errors import UnlearnError


def check_token_limit(tokenizer: Any, train: Split[Prompt], test: Split[Prompt]) -> None:
    """A truncated concept can be neither erased nor detected."""
    for prompt in train.images + test.images:
        _check_concept_position(tokenizer, prompt)
    for prompt in train.forget:
        if tokenizer.encode(prompt.text, truncation=True) == tokenizer.encode(prompt.anchor_text, truncation=True):
            raise UnlearnError(
                f"The prompt {_abbreviate(prompt.text)!r} has the same tokens with {prompt.concept!r} as with its "
                f"anchor {prompt.anchor!r}, within the text encoder's limit of {tokenizer.model_max_length} tokens. "
                "Move the concept earlier, or choose another anchor."
            )


def _check_concept_position(tokenizer: Any, prompt: Prompt) -> None:
    """A literal prompt need not name its concept."""
    name = re.escape(prompt.concept)
    patterns = rf"(?<!\w){name}(?!\w)", rf"(?<!\w){name}"  # The second is for a plural.
    match = next(filter(None, (re.search(pattern, prompt.text, re.IGNORECASE) for pattern in patterns)), None)
    if not (prompt.concept and match):
        return
    token_count = len(tokenizer.encode(prompt.text[: match.end()], verbose=False))
    if token_count > tokenizer.model_max_length:
        raise UnlearnError(
            f"The concept {prompt.concept!r} is past the text encoder's limit of {tokenizer.model_max_length} tokens: "
            f"{_abbreviate(prompt.text)!r} needs {token_count} to reach its end. "
            "Shorten the prompt, or move the concept earlier."
        )


def _abbreviate(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:60]} ... {text[-35:]}"
