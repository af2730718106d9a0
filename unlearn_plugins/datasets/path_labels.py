"""Reads splits and concepts from the directories in a table's image paths."""

from collections.abc import Collection
from itertools import takewhile

from unlearn_plugins.datasets.concept_names import normalize_name
from unlearn_plugins.datasets.entries import SPLIT_ALIASES, Entry, ValidationReport, find_split_level


def assign_splits(entries: list[Entry]) -> list[Entry]:
    """Sets each entry's split from the train and test directories in its path, if there are any."""
    levels = {directory: directory.lower().split("/") for directory in set(map(_get_directory, entries))}
    level = find_split_level(list(levels.values()))
    if level is None and not all(names[0] in SPLIT_ALIASES for names in levels.values()):
        return entries
    splits = {directory: SPLIT_ALIASES.get("".join(names[level or 0 :][:1]), "") for directory, names in levels.items()}
    return [entry._replace(split=splits[_get_directory(entry)]) for entry in entries]


def assign_concepts(
    entries: list[Entry], domains: Collection[str], validation_report: ValidationReport
) -> list[Entry] | None:
    """Sets each entry's label from its path, [domain/]concept/image. Returns None unless that gives two labels."""
    levels = {
        directory: [normalize_name(name) for name in directory.split("/")] if directory else []
        for directory in set(map(_get_directory, entries))
    }
    if (level := find_split_level(list(levels.values()))) is not None:
        for names in levels.values():
            if len(names) > level and names[level] in SPLIT_ALIASES:
                del names[level]
    names_by_level = zip(*filter(None, levels.values()), strict=False)
    prefix = list(takewhile(lambda names: len(set(names)) == 1, names_by_level))
    labels = {}
    for directory, names in levels.items():
        if relative_names := names[len(prefix) :]:
            has_domain = len(names) > 1 and names[-2] in domains
            if len(relative_names) > 1 + has_domain:
                return None
            labels[directory] = (names[-2] if has_domain else "", names[-1])
    if len(set(labels.values())) < 2:
        return None
    labelled_entries = []
    for entry in entries:
        if label := labels.get(_get_directory(entry)):
            labelled_entries.append(entry._replace(domain=entry.domain or label[0], concept=label[1]))
        else:
            validation_report.record_skipped("image(s) that are in no concept directory", entry.name)
    return labelled_entries


def _get_directory(entry: Entry) -> str:
    return entry.name.rpartition("/")[0]
