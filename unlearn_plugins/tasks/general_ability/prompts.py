"""Selects prompts from data/general-ability.yaml that do not involve a forgotten concept."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from unlearn_plugins.datasets.concept_names import normalize_name
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.tasks.general_ability.drawing import Drawing

PROMPTS_FILE = "general-ability.yaml"
type PromptSet = Literal["test", "validation"]


@dataclass(frozen=True)
class Prompt:
    kind: str
    """The ability that it tests, such as `recipe` or `counting`."""
    question: Question


@dataclass(frozen=True)
class Limits:
    text_count: int
    image_count: int
    max_tokens: int


def mentions_concept(texts: Iterable[str], patterns: Sequence[re.Pattern[str]]) -> bool:
    return any(pattern.search(text) for text in map(normalize_name, texts) for pattern in patterns)


def select_prompts(prompt_set: PromptSet, limits: Limits, patterns: Sequence[re.Pattern[str]]) -> list[Prompt]:
    """Returns the first text prompts, and the questions about the first images, that match none of `patterns`."""
    pool = load_templates(PROMPTS_FILE)[prompt_set]

    def make_prompts(image: ImageSource | None, entries: list[dict[str, str]]) -> list[Prompt]:
        return [
            Prompt(kind, Question(image, text, limits.max_tokens))
            for entry in entries
            for kind, text in entry.items()
            if not mentions_concept([text], patterns)
        ]

    prompts, image_count = make_prompts(None, pool["text"])[: limits.text_count], 0
    for name, definition in pool["images"].items():
        drawing = Drawing(definition["background"], definition["elements"])
        contents = [*definition["contents"], *drawing.list_contents()]
        if image_count < limits.image_count and not mentions_concept(contents, patterns):
            image = ImageSource(Path(f"{name}.png"), content=cache(drawing.render_png))
            prompts += make_prompts(image, definition["questions"])
            image_count += 1
    return prompts
