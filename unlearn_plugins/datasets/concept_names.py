"""Normalizes concept names, and generates their articles, inflections and synonyms."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any

import yaml
lazy import inflect

from unlearn_plugins.utils.text_files import data_file, read_text

MAX_NAME_LENGTH = 255

Synonyms = tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...]
"""Tuples of a domain ("" for any), one concept's equivalent names, and related words that count as a mention."""


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Converts a label to its spelling in questions: `Golf_Ball ` becomes `golf ball`."""
    return " ".join(unicodedata.normalize("NFKC", name).lower().replace("_", " ").split())


@cache
def _get_inflect_engine() -> Any:
    return inflect.engine()


@cache
def _load_builtin_synonyms() -> Synonyms:
    content = yaml.load(read_text(data_file("synonyms.yaml")), yaml.CSafeLoader)
    return tuple(
        (domain, tuple(names.split(", ")), tuple(related))
        for domain, concepts in content.items()
        for names, related in concepts.items()
    )


def infer_domain(concepts: Collection[str]) -> str:
    """Returns the built-in domain that lists more than half of `concepts`, or else `object`."""
    for domain in dict.fromkeys(domain for domain, *_ in _load_builtin_synonyms()):
        domain_concepts = {
            name for synonym_domain, names, _ in _load_builtin_synonyms() if synonym_domain == domain for name in names
        }
        if 2 * len(domain_concepts.intersection(concepts)) > len(concepts):
            return domain
    return "object"


def approximate_inflections(noun: str) -> set[str]:
    """Guesses the singular and plural of `noun` without inflect, whose import takes seconds."""
    return {noun, f"{noun}s", f"{noun}es", noun.removesuffix("s")}


def _singularize(noun: str) -> str:
    # inflect treats any final "s" as a plural suffix, as in "dress", "cactus" or "tennis".
    return noun if noun.endswith(("ss", "us", "is")) else _get_inflect_engine().singular_noun(noun) or noun


def is_plural(noun: str) -> bool:
    return _singularize(noun) != noun


def add_article(noun: str) -> str:
    return noun if is_plural(noun) else _get_inflect_engine().a(noun)


def _get_inflections(noun: str) -> set[str]:
    return {noun, _singularize(noun), _get_inflect_engine().plural_noun(_singularize(noun))}


def concept_names(domain: str, concept: str, custom_synonyms: Synonyms = ()) -> set[str]:
    """Returns the singular and plural of `concept` and of its synonyms. `custom_synonyms` extend the built-in ones."""
    names = _get_inflections(concept).union(*(_get_inflections(name) for name in concept.split(", ") if name))
    for synonym_domain, equivalents, related in _load_builtin_synonyms() + custom_synonyms:
        if synonym_domain in (domain, "") and any(
            _get_inflections(name) & _get_inflections(concept) for name in equivalents
        ):
            names.update(*map(_get_inflections, equivalents + related))
    return names


@cache
def name_pattern(domain: str, concept: str, custom_synonyms: Synonyms = ()) -> re.Pattern[str]:
    """Compiles a pattern that matches any of `concept_names` as whole words in lowercase text."""
    names = concept_names(domain, concept, custom_synonyms)
    spellings = (r"[\s-]?".join(map(re.escape, re.split(r"[\s-]+", name))) for name in sorted(names, reverse=True))
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(spellings)})(?![^\W_])")
