"""Reads the `dataset.domains` and `dataset.synonyms` files."""

from pathlib import Path
from string import Formatter
from typing import Any

import yaml

from unlearn_plugins.config.loading import validate_settings
from unlearn_plugins.config.schema import Dataset
from unlearn_plugins.datasets.concept_names import MAX_NAME_LENGTH, Synonyms, normalize_name
from unlearn_plugins.datasets.domains import Domain, DomainConfig, get_builtin_domains, load_templates
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.yaml_parsing import parse_yaml, read_yaml_text

_NEUTRAL_PLACEHOLDERS = {"subject", "is_subject", "domain"}
_CONCEPT_PLACEHOLDERS = {"concept", "a_concept", "is_concept"}
_OTHER_CONCEPT_PLACEHOLDERS = {"other", "a_other", "is_other"}


class _StringLoader(yaml.CBaseLoader):
    """Keeps every scalar a string, so that the answer `No` is not false. Normalizes keys and rejects duplicates."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, seen_keys = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if (name := normalize_name(key.value)) in seen_keys:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} has the duplicate key {key.value!r}.")
            seen_keys.add(name)
        return {normalize_name(key): value for key, value in mapping.items()}


def read_domain_config(settings: Dataset) -> DomainConfig:
    definitions = read_name_mapping(settings.domains)
    if settings.domain and normalize_name(settings.domain) not in get_builtin_domains():
        definitions.setdefault(normalize_name(settings.domain), {})
    try:
        custom_domains = {name: _parse_domain(name, definition or {}) for name, definition in definitions.items()}
    except UnlearnError as error:
        raise UnlearnError(f"{settings.domains}: {error}") from error
    return DomainConfig(custom_domains, _read_synonyms(settings.synonyms, get_builtin_domains() | custom_domains))


def read_name_mapping(path: Path | None) -> dict[str, Any]:
    content = parse_yaml(read_yaml_text(path).replace("\N{NO-BREAK SPACE}", " "), path, _StringLoader) if path else {}
    if not isinstance(content, dict):
        raise UnlearnError(f"{path} must hold `name: ...` lines.")
    return content


def _parse_domain(name: str, definition: Any) -> Domain:
    if not isinstance(definition, dict) or not isinstance(definition.get("training", {}), dict):
        raise UnlearnError(f"{name} and its training must hold indented `key: value` lines.")
    base_name = normalize_name(str(definition.get("like", name)))
    if "like" in definition and base_name not in get_builtin_domains():
        raise make_unknown_name_error("domain", base_name, get_builtin_domains())
    base_templates = (
        get_builtin_domains()[base_name].model_dump()
        if base_name in get_builtin_domains()
        else load_templates("any-domain.yaml")
    )
    templates = base_templates | definition | {"training": base_templates["training"] | definition.get("training", {})}
    templates.pop("like", None)
    domain = validate_settings(Domain, templates, f"{name}.")
    for template in (domain.describe, domain.choice, *domain.rephrased, *domain.prefilled):
        validate_placeholders(template, _NEUTRAL_PLACEHOLDERS)
    for kind, pairs in domain.training.items():
        for template in (text for pair in pairs for text in pair):
            validate_placeholders(
                template,
                _NEUTRAL_PLACEHOLDERS
                | _CONCEPT_PLACEHOLDERS
                | (_OTHER_CONCEPT_PLACEHOLDERS if kind == "deny" else set()),
            )
    is_yes_or_no = (
        validate_placeholders(domain.discriminate, _NEUTRAL_PLACEHOLDERS | _CONCEPT_PLACEHOLDERS)
        & _CONCEPT_PLACEHOLDERS
    )
    if is_yes_or_no and len(set(domain.controls)) < 2:
        raise UnlearnError(f"{name}.discriminate names the concept, so it needs two `controls` that are in no image.")
    return domain if is_yes_or_no else domain.model_copy(update={"controls": ()})


def validate_placeholders(template: str, allowed_names: set[str]) -> set[str]:
    try:
        fields = [token[1:] for token in Formatter().parse(template) if token[1] is not None]
    except ValueError as error:
        raise UnlearnError(f"{template!r} has an unmatched brace. Double it for a literal brace.") from error
    if any(name not in allowed_names or format_spec or conversion for name, format_spec, conversion in fields):
        choices = ", ".join(f"{{{name}}}" for name in sorted(allowed_names))
        raise UnlearnError(f"{template!r} has an unsupported placeholder. Choose from: {choices}.")
    return {str(name) for name, *_ in fields}


def _read_synonyms(path: Path | None, known_domains: dict[str, Domain]) -> Synonyms:
    groups = []
    for key, value in read_name_mapping(path).items():
        if isinstance(value, dict) and key not in known_domains:
            raise UnlearnError(f"{path}: {make_unknown_name_error('domain', key, known_domains)}")
        domain, concepts = (key, value) if isinstance(value, dict) else ("", {key: value})
        for names, related in concepts.items():
            related = related if isinstance(related, list) else [related]
            if not all(isinstance(word, str) for word in related):
                raise UnlearnError(f"{path}: {names} must have a list of words, as in `cat: [kitten, tabby]`.")
            groups.append((domain, _split_names(names), _split_names(",".join(related))))
            if any(len(word) > MAX_NAME_LENGTH for words in groups[-1][1:] for word in words):
                raise UnlearnError(f"{path}: a name of {names[:40]} is longer than {MAX_NAME_LENGTH} characters.")
    return tuple(groups)


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(word for word in map(normalize_name, text.split(",")) if word)
