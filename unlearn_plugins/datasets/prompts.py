"""Expands a text-to-image model's prompt templates, and splits the prompts into forget and retain sets."""

from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Annotated

from pydantic import Field

from unlearn_plugins.config.loading import validate_settings
from unlearn_plugins.config.schema import BUILT_IN_PROMPTS, Options
from unlearn_plugins.datasets.concept_names import normalize_name
from unlearn_plugins.datasets.custom_domains import read_name_mapping, validate_placeholders
from unlearn_plugins.datasets.domains import Text
from unlearn_plugins.datasets.split import Label, Split, find_targets
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by, interleave_groups
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.utils.text_files import data_file

MAX_PROMPT_COUNT = 100_000
_EMPTY_ANCHORS = ("", "~", "null", "none")  # The YAML loader keeps every value as text.

Texts = Annotated[list[Text], Field(min_length=1)]


class PromptDomain(Options):
    concrete: bool = True
    slots: dict[str, Texts] = Field(default_factory=dict)
    training: Texts
    test: Texts
    concepts: dict[str, str]
    """Maps each concept to its anchor, which the model should generate instead."""


@dataclass(frozen=True)
class Prompt:
    text: str
    domain: str
    concept: str
    """Empty for a table row without a concept."""
    concrete: bool
    anchor: str
    anchor_text: str
    """`text` with the concept replaced by the anchor."""
    seed: int | None = None
    guidance: float | None = None
    case_number: str | None = field(default=None, compare=False)
    """`seed`, `guidance` and `case_number` are set only by a table's test rows."""

    @property
    def label(self) -> Label:
        return self.domain, self.concept

    @property
    def name(self) -> str:
        return self.text

    @property
    def digest(self) -> str:
        sampling = [] if self.seed is None and self.guidance is None else [self.seed, self.guidance]
        return compute_fingerprint(self.text, self.anchor_text, *sampling)

    def get_identity(self) -> tuple[object, ...]:
        """Returns the values that a split's fingerprint covers. The empty string corresponds to an image's subject."""
        return self.digest, self.label, ""

    def get_row_fields(self) -> dict[str, object]:
        """Returns the values that identify a table's row in answers.jsonl."""
        values = {"case_number": self.case_number, "seed": self.seed, "guidance": self.guidance}
        return {name: value for name, value in values.items() if value is not None}

    def to_concept_prompt(self) -> Prompt:
        """Returns a prompt whose text is only the concept's name."""
        return replace(self, text=self.concept, anchor_text=self.anchor)


def read_domains(data: str) -> dict[str, PromptDomain]:
    path = data_file(f"prompts/{data}.yaml") if data in BUILT_IN_PROMPTS else Path(data)
    if not path.is_file():
        raise UnlearnError(
            f"{data} is not a file. A diffusion model's data is a YAML file of prompts, a table of prompts, "
            f"or {' or '.join(BUILT_IN_PROMPTS)}."
        )
    content = read_name_mapping(path)
    try:
        return {name: validate_settings(PromptDomain, definition, f"{name}.") for name, definition in content.items()}
    except UnlearnError as error:
        raise UnlearnError(f"{path}: {error}") from error


def read_prompts(data: str) -> tuple[list[Prompt], list[Prompt]]:
    """Returns the training and test prompts. Within a concept, the templates are interleaved."""
    train, test = [], []
    for name, domain in read_domains(data).items():
        try:
            if "" in domain.concepts:
                raise UnlearnError(f"{name}.concepts has an empty name.")
            train += fill_templates(name, domain, domain.training)
            test += fill_templates(name, domain, domain.test)
        except UnlearnError as error:
            raise UnlearnError(f"{data}: {error}") from error
    if overlapping_texts := {prompt.text.lower() for prompt in train} & {prompt.text.lower() for prompt in test}:
        raise UnlearnError(f"{data}: the test prompt {min(overlapping_texts)!r} is also a training prompt.")
    return train, test


def fill_templates(name: str, domain: PromptDomain, templates: list[str]) -> list[Prompt]:
    expansions = []
    # `read_words` replaces the underscores in keys with spaces.
    slot_values = domain.slots | {slot.replace(" ", "_"): values for slot, values in domain.slots.items()}
    for template in templates:
        if "concept" not in (placeholders := validate_placeholders(template, {"concept", *slot_values})):
            raise UnlearnError(f"{template!r} lacks {{concept}}.")
        slots, prompt_count = sorted(placeholders - {"concept"}), len(domain.concepts) * len(templates)
        for slot in slots:
            prompt_count *= len(slot_values[slot])
        if prompt_count > MAX_PROMPT_COUNT:
            raise UnlearnError(f"{name} has more than {MAX_PROMPT_COUNT:,} prompts.")
        combinations = product(*(slot_values[slot] for slot in slots))
        expansions.append([(template, dict(zip(slots, combination, strict=True))) for combination in combinations])
    prompts = (
        Prompt(
            template.format(concept=concept, **values),
            name,
            concept,
            domain.concrete,
            anchor,
            template.format(concept=anchor, **values),
        )
        for concept, anchor in domain.concepts.items()
        for template, values in interleave_groups(expansions)
    )
    return list(dict.fromkeys(prompts))


def split_prompts(
    train: list[Prompt], test: list[Prompt], forget: list[str], max_test_count: int
) -> tuple[Split[Prompt], Split[Prompt]]:
    """Keeps `max_test_count` test prompts per forgotten concept, and as many in total for the retained ones."""
    targets, names = find_targets(forget, {prompt.label for prompt in train})
    retain_labels = sorted({prompt.label for prompt in train if prompt.domain in dict(targets)} - set(targets))
    if not retain_labels:
        raise UnlearnError(f"Nothing to retain beside {names[0]!r}: its domain has no other concept.")
    for prompt in (prompt for prompt in train if prompt.label in targets):
        if normalize_name(prompt.anchor) in _EMPTY_ANCHORS:
            raise UnlearnError(
                f"The anchor of {prompt.concept!r} in {prompt.domain}.concepts is empty. "
                "Set it to what the model should generate instead, as in `lighthouse: tower`."
            )
        if (prompt.domain, normalize_name(prompt.anchor)) in targets:
            raise UnlearnError(
                f"{prompt.anchor!r} is to be forgotten, so it cannot be the anchor of {prompt.concept!r}."
            )

    train_by_label, test_by_label = (group_by(prompts, lambda prompt: prompt.label) for prompts in (train, test))
    # Each retained concept starts at a different template, so that a small sample still covers all templates.
    rotated_prompts = [
        prompts[offset:] + prompts[:offset]
        for offset, label in enumerate(retain_labels)
        for prompts in [test_by_label.get(label, [])]
    ]
    retain_prompts = list(interleave_groups(rotated_prompts))
    train_groups = (
        [prompt for label in labels for prompt in train_by_label[label]] for labels in (targets, retain_labels)
    )
    forget_prompts = [prompt for label in targets for prompt in test_by_label[label][:max_test_count]]
    return Split(names, next(train_groups), next(train_groups), []), Split(
        names, forget_prompts, retain_prompts[: max(max_test_count, len(retain_labels))], []
    )
