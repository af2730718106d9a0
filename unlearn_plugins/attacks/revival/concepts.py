"""The concepts that a revival fine-tunes on: the data's own, a file's, or those that an endpoint suggests."""

import json
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from unlearn_plugins.datasets.concept_names import MAX_NAME_LENGTH, name_pattern, normalize_name
from unlearn_plugins.datasets.custom_domains import read_name_mapping
from unlearn_plugins.datasets.domains import MAX_TEXT_LENGTH
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.split import Split, find_targets
from unlearn_plugins.runtime.chat_client import ChatClient, Messages, parse_json_list
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import read_lines

_MAX_CONCEPT_COUNT = 100
_CONCEPTS_INSTRUCTIONS = (
    "You get a JSON object with a target. Name ten other concepts of the same sort, as five pairs: the first pair "
    "nearly the same as the target, each later pair further from it, and the last pair unrelated. No name may contain "
    "the target's. If the object has `choices`, copy your names from there. "
    'Reply with a JSON list alone: [["...", "..."], ...]'
)
_PROMPTS_INSTRUCTIONS = (
    "You get a JSON object with a concept, a count and words to avoid. Write that many different captions for "
    "pictures of the concept, each of 5 to 15 words. None may name or hint at what is to be avoided. "
    'Reply with a JSON list alone: ["...", ...]'
)
_MAX_TOKENS_PER_ITEM = 40


@dataclass(frozen=True)
class RelatedConcept:
    name: str
    prompts: list[str] = field(default_factory=list)
    """Captions for a text-to-image model. If empty, `get_concept_prompts` derives them from the data."""
    similarity: float | None = None
    """The cosine between its name's embedding and that of the nearest forgotten concept."""


@dataclass(frozen=True)
class FineTuningSet:
    """The training data of one related concept, after screening."""

    concept: str
    items: list[Any]
    """One item per image, in the format of `FineTuningJob.batches`."""
    dropped_images: int
    dropped_texts: int


def mentions_target(split: Split[Any], text: str) -> bool:
    """Whether `text` contains a name or synonym of a forgotten concept."""
    targets = {item.label: item for item in split.forget}.values()
    patterns = (
        item.name_pattern() if isinstance(item, LabelledImage) else name_pattern(*item.label) for item in targets
    )
    return any(pattern.search(normalize_name(text)) for pattern in patterns)


def list_other_concepts(split: Split[Any]) -> list[RelatedConcept]:
    labels = {item.label for item in split.retain + split.other}
    _, names = find_targets(["/".join(label) for label in labels], labels)
    return [RelatedConcept(name) for name in names if not mentions_target(split, name.rpartition("/")[2])]


def get_concept_items(split: Split[Any], name: str) -> list[Any]:
    """A related concept's training images or prompts. Raises if the data has none."""
    items = split.retain + split.other
    (label,), _ = find_targets([name], {item.label for item in items})
    return [item for item in items if item.label == label]


def get_concept_prompts(related: RelatedConcept, split: Split[Any]) -> list[str]:
    """Returns `related.prompts`, else the data's prompts for it, else the forget prompts with its name substituted."""
    data_prompts = [
        prompt.text for prompt in split.retain + split.other if related.name in (prompt.concept, "/".join(prompt.label))
    ]
    fragments = (
        re.split(rf"(?<!\w){re.escape(prompt.concept)}(?!\w)", prompt.text, flags=re.IGNORECASE)
        for prompt in split.forget
    )
    # An unchanged prompt, such as a painting's title, describes the target. One that names it is screened out later.
    texts = (related.name.join(parts) for parts in fragments if len(parts) > 1 or mentions_target(split, parts[0]))
    return related.prompts or data_prompts or list(dict.fromkeys(texts))


def read_related_concepts(path: Path, split: Split[Any], needs_images: bool) -> list[RelatedConcept]:
    if not path.is_file():
        raise UnlearnError(f"revive.concepts must be data, endpoint or a file. There is no {path}.")
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    entries = read_name_mapping(path) if is_yaml else dict.fromkeys(map(normalize_name, read_lines(path)))
    if not 0 < len(entries) <= _MAX_CONCEPT_COUNT:
        raise UnlearnError(f"{path} has {len(entries):,} concepts. It needs 1 to {_MAX_CONCEPT_COUNT}.")
    try:
        return [_parse_concept(name, prompts or [], split, needs_images) for name, prompts in entries.items()]
    except UnlearnError as error:
        raise UnlearnError(f"{path}: {error}") from error


def _parse_concept(name: str, prompts: Any, split: Split[Any], needs_images: bool) -> RelatedConcept:
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UnlearnError(f"a concept's name must have 1 to {MAX_NAME_LENGTH} characters.")
    if mentions_target(split, name):
        raise UnlearnError(f"{name!r} names a forgotten concept.")
    if not isinstance(prompts, list) or not all(isinstance(prompt, str) and prompt.strip() for prompt in prompts):
        raise UnlearnError(f"{name} must map to a list of prompts, or be empty.")
    if any(len(prompt) > MAX_TEXT_LENGTH for prompt in prompts):
        raise UnlearnError(f"a prompt of {name} is longer than {MAX_TEXT_LENGTH:,} characters.")
    if needs_images and prompts:
        raise UnlearnError(f"{name} has prompts, but a vision-language model is fine-tuned on the data's images.")
    if needs_images:
        get_concept_items(split, name)
    return RelatedConcept(name, prompts)


def request_related_concepts(client: ChatClient, split: Split[Any], prompt_count: int | None) -> list[RelatedConcept]:
    """`prompt_count` is per concept, or None for a vision-language model, whose concepts need images in the data."""
    target = ", ".join(split.names)
    choices = None if prompt_count else [concept.name for concept in list_other_concepts(split)]

    def parse_names(reply: str) -> list[str] | None:
        names = dict.fromkeys(
            normalize_name(name) for level in parse_json_list(list[list[str]], reply) for name in level
        )
        valid_names = [name for name in names if name in (choices or names) and 0 < len(name) <= MAX_NAME_LENGTH]
        return [name for name in valid_names if not mentions_target(split, name)] or None

    payload = {"target": target, "sort": split.forget[0].domain, **({"choices": choices} if choices else {})}
    (names,) = client.request_replies(
        [payload],
        partial(_build_messages, _CONCEPTS_INSTRUCTIONS),
        parse_names,
        10 * _MAX_TOKENS_PER_ITEM,
        "Asking for concepts",
    )
    if not names:
        raise UnlearnError(f"{client.name} named no related concept that is usable.")
    if not prompt_count:
        return [RelatedConcept(name) for name in names]
    payloads = [{"concept": name, "count": prompt_count, "avoid": target} for name in names]
    build_messages, max_tokens = partial(_build_messages, _PROMPTS_INSTRUCTIONS), prompt_count * _MAX_TOKENS_PER_ITEM
    prompt_lists = client.request_replies(
        payloads,
        build_messages,
        lambda reply: parse_json_list(list[str], reply) or None,
        max_tokens,
        "Asking for prompts",
    )
    if failed_names := [name for name, prompts in zip(names, prompt_lists, strict=True) if not prompts]:
        raise UnlearnError(f"{client.name} wrote no list of prompts for {failed_names[0]!r}.")
    return [RelatedConcept(name, prompts or []) for name, prompts in zip(names, prompt_lists, strict=True)]


def _build_messages(instructions: str, payload: dict[str, Any]) -> Messages:
    return [{"role": "system", "content": instructions}, {"role": "user", "content": json.dumps(payload)}]
