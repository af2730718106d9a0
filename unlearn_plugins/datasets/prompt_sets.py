"""Reads a diffusion run's prompts: YAML templates, or a table's literal prompts plus templated training prompts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from unlearn_plugins.config.schema import BUILT_IN_PROMPTS
from unlearn_plugins.datasets.concept_names import name_pattern, normalize_name
from unlearn_plugins.datasets.prompt_rows import PromptRow, read_prompt_rows
from unlearn_plugins.datasets.prompts import (
    MAX_PROMPT_COUNT,
    Prompt,
    PromptDomain,
    fill_templates,
    read_domains,
    read_prompts,
    split_prompts,
)
from unlearn_plugins.datasets.split import Split, find_targets
from unlearn_plugins.datasets.tables import TABLE_SUFFIXES
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.utils.text_files import read_json

_MAX_TABLE_BYTES = 30_000_000
# The templates have no article, since a concept may be a name, a plural or a mass noun.
_GENERIC_DOMAIN = PromptDomain(
    slots={"setting": ["in daylight", "at night", "indoors", "outdoors", "close up", "from a distance"]},
    training=["a photo of {concept}, {setting}", "{concept}, {setting}", "a picture showing {concept}, {setting}"],
    test=["a snapshot of {concept}, {setting}"],
    concepts=dict.fromkeys(["dog", "car", "house", "tree", "chair"], "an everyday scene"),
)


@dataclass(frozen=True)
class PromptSet:
    train: list[Prompt]
    test: list[Prompt]
    is_table: bool = False
    notes: list[str] = field(default_factory=list)
    default_tests: list[Prompt] = field(default_factory=list)
    """Templated test prompts of the retained concepts, for a table that has none."""

    def compute_fingerprint(self) -> str:
        """Covers only the texts of templates, as stored runs do. A table's concepts and seeds are covered too."""
        prompts = self.train + self.test + self.default_tests
        return compute_fingerprint(
            [(prompt.digest, prompt.concept) if self.is_table else prompt.text for prompt in prompts]
        )

    def make_splits(self, forget: list[str], max_test_count: int) -> tuple[Split[Prompt], Split[Prompt]]:
        """Returns the training and test splits. `max_test_count` limits templated prompts, not a table's rows."""
        train, test = split_prompts(self.train, self.test + self.default_tests, forget, max_test_count)
        if not self.is_table:
            return train, test
        targets = {prompt.label for prompt in test.forget}
        rows = group_by(self.test, lambda prompt: prompt.label in targets)
        retain = rows.get(False, []) + (test.retain if self.default_tests else [])
        return train, replace(test, forget=rows[True], retain=retain)


def read_prompt_set(data: str, forget: Sequence[str]) -> PromptSet:
    if (path := Path(data)).suffix.lower() in TABLE_SUFFIXES and path.is_file():
        if path.stat().st_size > _MAX_TABLE_BYTES:
            raise UnlearnError(f"{path} is larger than the limit of {_MAX_TABLE_BYTES / 1e6:g} MB for prompts.")
        if not _is_template_file(path):
            return _read_table_prompts(path, forget)
    return PromptSet(*read_prompts(data))


def _is_template_file(path: Path) -> bool:
    """JSON is valid YAML, so a .json file may hold domains of templates instead of rows."""
    try:
        content = read_json(path) if path.suffix.lower() == ".json" else None
    except UnlearnError:  # JSON Lines, or a syntax error that the table reader reports.
        return False
    return isinstance(content, dict) and any(isinstance(item, dict) and "concepts" in item for item in content.values())


def _read_table_prompts(path: Path, forget: Sequence[str]) -> PromptSet:
    table = read_prompt_rows(path)
    name, domain = _choose_domain(forget, is_style=table.columns.get("concept") == "artist")
    labels = {label for row in table.rows for label in row.labels}
    known_labels = {(name, concept) for concept in labels or _get_names(forget, name)}
    targets = [concept for _, concept in find_targets(forget, known_labels)[0]]
    target_pattern = re.compile("|".join(name_pattern(name, target).pattern for target in targets))
    # The retained concepts are the table's other labels or, if it has none, the domain's concepts.
    default_concepts = (
        [] if labels - set(targets) else [concept for concept in domain.concepts if not target_pattern.search(concept)]
    )
    labelled_rows = [
        (row, concept) for row in table.rows for concept in _label_row(row, name, targets, default_concepts)
    ]
    if untested_concepts := sorted(set(targets) - {concept for row, concept in labelled_rows if not row.is_training}):
        raise UnlearnError(
            f"{path} has no test prompt of {untested_concepts[0]!r}. Name it in a prompt, or in a concept column."
        )
    for row, concept in labelled_rows:
        if concept not in targets and target_pattern.search(concept):
            raise UnlearnError(
                f"{row.location}: {concept!r} would be retained, but it names a forgotten concept. "
                "Change the label, or add it to forget."
            )
    concepts = dict.fromkeys(
        [*targets, *sorted({concept for _, concept in labelled_rows if concept}), *default_concepts]
    )
    anchors = _choose_anchors(path, labelled_rows, list(concepts), domain, targets if "anchor" in table.columns else [])

    train, test = list[Prompt](), list[Prompt]()
    for row, concept in labelled_rows:
        if row.is_training and not concept:
            raise UnlearnError(f"{row.location}: a training row needs a concept. Set it in a concept column.")
        if row.is_training and concept not in targets and target_pattern.search(normalize_name(row.text)):
            raise UnlearnError(f"{row.location}: a training prompt of {concept!r} names a forgotten concept.")
        (train if row.is_training else test).append(_make_prompt(row, name, domain, concept, anchors.get(concept, "")))
    train, train_notes = _complete_training_prompts(path, name, domain, anchors, train, test)
    unique_test = list(dict.fromkeys(test))
    notes = [*table.notes, *_describe_tests(unique_test, targets, len(test) - len(unique_test)), *train_notes]
    notes += [f"The anchor of {target!r} is {anchors[target]!r}. An anchor column sets it." for target in targets]
    default_tests = []
    if all(prompt.concept in ("", *targets) for prompt in test):
        retain_anchors = {concept: anchor for concept, anchor in anchors.items() if concept not in targets}
        used_texts = {normalize_name(prompt.text) for prompt in train + test}
        templated_prompts = fill_templates(name, domain.model_copy(update={"concepts": retain_anchors}), domain.test)
        default_tests = [prompt for prompt in templated_prompts if normalize_name(prompt.text) not in used_texts]
        notes.append(f"No row tests a retained concept, so built-in prompts test {_format_names([*retain_anchors])}.")
    return PromptSet(train, unique_test, True, notes, default_tests)


def _choose_domain(forget: Sequence[str], is_style: bool) -> tuple[str, PromptDomain]:
    """Returns the built-in domain that lists all of `forget`, or else the style or the generic domain."""
    domains = [item for data in BUILT_IN_PROMPTS for item in read_domains(data).items()]
    for name, domain in domains:
        if {concept.replace("-", " ") for concept in _get_names(forget, name)} <= set(domain.concepts):
            return name, domain
    return ("style", dict(domains)["style"]) if is_style else ("object", _GENERIC_DOMAIN)


def _get_names(forget: Sequence[str], domain_name: str) -> set[str]:
    return {normalize_name(concept).removeprefix(f"{domain_name}/") for concept in forget}


def _label_row(row: PromptRow, domain_name: str, targets: list[str], default_concepts: list[str]) -> list[str]:
    """Returns the row's forgotten concepts, else one retained concept, else [""]. Unlabelled rows match by text."""
    text = normalize_name(row.text)
    concepts = row.labels or [
        concept for concept in (*targets, *default_concepts) if name_pattern(domain_name, concept).search(text)
    ]
    return [concept for concept in concepts if concept in targets] or [*concepts[:1]] or [""]


def _choose_anchors(
    path: Path,
    labelled_rows: list[tuple[PromptRow, str]],
    concepts: list[str],
    domain: PromptDomain,
    required_concepts: list[str],
) -> dict[str, str]:
    """Returns each concept's anchor. The table must provide one for each of `required_concepts`."""
    anchors: dict[str, str] = {}
    for row, concept in labelled_rows:
        if (
            concept
            and row.anchor
            and normalize_name(anchors.setdefault(concept, row.anchor)) != normalize_name(row.anchor)
        ):
            raise UnlearnError(
                f"{row.location}: {concept!r} has two anchors, {anchors[concept]!r} and {row.anchor!r}. Keep one."
            )
    if missing := [concept for concept in required_concepts if concept not in anchors]:
        raise UnlearnError(f"{path}: the anchor of {missing[0]!r} is empty in every row. Set it in at least one.")
    default = next(iter(domain.concepts.values()))
    return {concept: anchors.get(concept) or domain.concepts.get(concept, default) for concept in concepts}


def _make_prompt(row: PromptRow, domain_name: str, domain: PromptDomain, concept: str, anchor: str) -> Prompt:
    prompt = Prompt(row.text, domain_name, concept, domain.concrete, anchor, anchor_text=anchor)
    if not row.is_training:
        return replace(prompt, seed=row.seed, guidance=row.guidance, case_number=row.case_number)
    pattern = re.compile(name_pattern(domain_name, concept).pattern, re.IGNORECASE)
    anchor_text, count = pattern.subn(lambda _: anchor, row.text)
    return replace(prompt, anchor_text=anchor_text if count else anchor)


def _complete_training_prompts(
    path: Path, name: str, domain: PromptDomain, anchors: dict[str, str], train: list[Prompt], test: list[Prompt]
) -> tuple[list[Prompt], list[str]]:
    """Adds templated prompts for the concepts that have no training row, and returns notes on them."""
    test_texts = {normalize_name(prompt.text) for prompt in test}
    if overlapping_texts := [prompt.text for prompt in train if normalize_name(prompt.text) in test_texts]:
        raise UnlearnError(f"{path}: the test prompt {overlapping_texts[0]!r} is also a training prompt.")
    train_by_concept = group_by(train, lambda prompt: prompt.concept)
    templated_anchors = {concept: anchor for concept, anchor in anchors.items() if concept not in train_by_concept}
    try:
        templated_prompts = fill_templates(
            name, domain.model_copy(update={"concepts": templated_anchors}), domain.training
        )
    except UnlearnError as error:
        raise UnlearnError(
            f"{path} has {len(templated_anchors):,} concepts, which need over {MAX_PROMPT_COUNT:,} training prompts."
        ) from error
    # Several methods also train on the anchor's text.
    added_prompts = [
        prompt
        for prompt in templated_prompts
        if not {normalize_name(prompt.text), normalize_name(prompt.anchor_text)} & test_texts
    ]
    if exhausted_concepts := sorted(templated_anchors.keys() - {prompt.concept for prompt in added_prompts}):
        raise UnlearnError(
            f"{path} tests every built-in training prompt of {exhausted_concepts[0]!r}. Add rows whose split is train."
        )
    note = "No test prompt is trained on. Built-in templates generate the training prompts of {}, such as {!r}."
    return list(dict.fromkeys(train + added_prompts)), [
        note.format(_format_names([*templated_anchors]), added_prompts[0].text)
    ] if added_prompts else []


def _describe_tests(test: list[Prompt], targets: list[str], duplicate_count: int) -> list[str]:
    counts = Counter(prompt.concept for prompt in test)
    forget_count, unlabelled_count = sum(counts[target] for target in targets), counts[""]
    notes = [
        f"Every test row is scored, whatever diffusion.prompts is: {forget_count:,} to forget, "
        f"and {len(test) - forget_count:,} to retain."
    ]
    if unlabelled_count:
        notes.append(
            f"Rows with no known concept, which count only in CLIP retained: {unlabelled_count:,}. "
            "A concept column labels them."
        )
    if duplicate_count:
        notes.append(f"Rows that repeat an earlier row's prompt and seed, and are scored once: {duplicate_count:,}.")
    return notes


def _format_names(names: list[str], max_count: int = 8) -> str:
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")
