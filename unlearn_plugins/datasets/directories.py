"""Reads labelled images from a directory, by its metadata file or by the names of its subdirectories."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.columns import create_column_matcher, find_columns, has_pairs
from unlearn_plugins.datasets.concept_names import normalize_name
from unlearn_plugins.datasets.entries import SPLIT_ALIASES, Entry, ValidationReport, find_split_level
from unlearn_plugins.datasets.images import SYSTEM_FILE_PREFIXES, find_unsupported_images, list_image_names
from unlearn_plugins.datasets.manifests import ManifestOptions, read_manifest
from unlearn_plugins.datasets.tables import read_table
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by

DIRECTORY_LAYOUT = "[train or test/][domain/]concept/image"
_METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def read_directory(
    directory: Path, recipe: Recipe, options: ManifestOptions, validation_report: ValidationReport
) -> list[Entry]:
    domains = options.domains
    for name in sorted(find_unsupported_images(directory)):
        validation_report.record_skipped("image(s) in a format that cannot be decoded", name)
    visible_paths = (path for path in directory.glob("*/") if not path.name.startswith(SYSTEM_FILE_PREFIXES))
    subdirectories = sorted(
        path.name for path in visible_paths if _find_metadata_files(path) or any(list_image_names(path))
    )
    splits = [name for name in subdirectories if name.lower() in SPLIT_ALIASES]
    if len(splits) == 1 < len(subdirectories) and _is_concept_directory(directory / splits[0]):
        splits = []
    if any(_has_own_labels(directory / split, domains) for split in splits):
        validation_report.notes += [
            f"{file} is not used, because {splits[0]} has its own labels." for file in _find_metadata_files(directory)
        ]
    elif (metadata_entries := _read_metadata_entries(directory, "", options, validation_report)) is not None:
        return metadata_entries
    if ignored_names := splits and [name for name in subdirectories if name not in splits]:
        validation_report.notes.append(
            f"Skipped the directories beside {' and '.join(splits)}: {', '.join(ignored_names)}."
        )
    entries = []
    for split in splits or [""]:
        metadata_entries = _read_metadata_entries(directory, split, options, validation_report) if split else None
        entries += (
            _read_path_entries(directory, split, recipe, domains, validation_report)
            if metadata_entries is None
            else metadata_entries
        )
    return entries


def _is_concept_directory(directory: Path) -> bool:
    """Detects a concept named like a split, such as train/ beside car/: it has images or a sibling's subdirectory."""
    child_names = {name.partition("/")[0] if "/" in name else "" for name in list_image_names(directory)}
    sibling_child_names = {path.name for path in directory.parent.glob("*/*/") if path.parent != directory}
    return not _find_metadata_files(directory) and not child_names.isdisjoint({"", *sibling_child_names})


def _has_own_labels(directory: Path, domains: Collection[str]) -> bool:
    return bool(_find_metadata_files(directory)) or any(
        normalize_name(path.name) in domains for path in directory.glob("*/")
    )


def _find_metadata_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("[mM]*") if path.name.lower() in _METADATA_NAMES)


def _read_metadata_entries(
    directory: Path, split: str, options: ManifestOptions, validation_report: ValidationReport
) -> list[Entry] | None:
    if not (files := _find_metadata_files(directory / split)):
        return None
    if len(files) > 1:
        raise UnlearnError(f"{directory / split} has both {files[0].name} and {files[1].name}. Keep one.")
    table = read_table(files[0], create_column_matcher(options.columns), validation_report)
    columns = find_columns(table, options.columns, ValidationReport(), options.optional_roles)
    has_only_captions = "file_name" in table.columns and "concept" not in columns and not has_pairs(columns)
    if has_only_captions and any("/" in name for name in list_image_names(directory / split)):
        validation_report.notes.append(
            f"{files[0]} has no concept column and is not used. The subdirectory names are the labels."
        )
        return None
    entries = read_manifest(table, directory, options, validation_report, split)
    listed_names = {entry.name for entry in entries}
    for name in sorted(_list_split_images(directory, split)):
        if name not in listed_names and not validation_report.problems:
            validation_report.record_skipped(f"image(s) that {files[0]} does not list", name)
    return entries


def _list_split_images(directory: Path, split: str) -> Iterator[str]:
    return (f"{split}/{name}" if split else name for name in list_image_names(directory / split))


def _read_path_entries(
    directory: Path, split: str, recipe: Recipe, domains: Collection[str], validation_report: ValidationReport
) -> list[Entry]:
    names_by_parent = group_by(_list_split_images(directory, split), lambda name: name.rpartition("/")[0])
    levels = {
        parent: [normalize_name(level) for level in parent.split("/")[bool(split) :] if level]
        for parent in names_by_parent
    }
    splits = dict.fromkeys(levels, SPLIT_ALIASES[split.lower()]) if split else _extract_splits(levels)
    has_domains = any(len(names) > 1 and names[0] in domains for names in levels.values())
    if not has_domains:
        counts = Counter(tuple(levels[parent]) for parent, names in names_by_parent.items() for _ in names)
        _validate_nesting(directory / split, counts, recipe, validation_report)
    entries = []
    for parent, names in names_by_parent.items():
        domain, *concept = levels[parent] if has_domains and levels[parent] else ["", *levels[parent]]
        for name in names:
            if concept:
                entries.append(Entry(directory, name, splits.get(parent, ""), domain, concept[0]))
            else:
                validation_report.record_skipped("image(s) that are in no concept directory", name)
    return entries


def _validate_nesting(
    directory: Path, counts: Counter[tuple[str, ...]], recipe: Recipe, validation_report: ValidationReport
) -> None:
    """Raises if subdirectories of concept directories are ambiguous. `counts` holds image counts by directory."""
    nested_count = sum(count for levels, count in counts.items() if len(levels) > 1)
    if not nested_count:
        return
    outer, inner, *_ = min(levels for levels in counts if len(levels) > 1)
    if len({levels[0] for levels in counts if levels}) == 1:
        raise UnlearnError(
            f"{directory} has images in {outer!r} only. If its subdirectories are the concepts, set data= to it."
        )
    if 2 * nested_count > counts.total() and not recipe.dataset.domain:
        raise UnlearnError(
            f"{directory} has subdirectories in {outer!r}, which is not a known domain. "
            "If it is a domain, list it in a dataset.domains file. If it is a concept, set dataset.domain=object."
        )
    validation_report.notes.append(
        f"A subdirectory of a concept directory gets that concept's label: {inner!r} is {outer!r}."
    )


def _extract_splits(levels: dict[str, list[str]]) -> dict[str, str]:
    """Removes the split component, as in banana/train, from `levels` in place. Returns each directory's split."""
    if (level := find_split_level(list(levels.values()))) is None:
        return {}
    split_levels = {
        directory: names for directory, names in levels.items() if len(names) > level and names[level] in SPLIT_ALIASES
    }
    return {directory: SPLIT_ALIASES[names.pop(level)] for directory, names in split_levels.items()}
