"""Reads labelled images from a table: a manifest, an `imagefolder`'s metadata, or a split of a Hub data set."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from unlearn_plugins.config.schema import Columns
from unlearn_plugins.datasets.cells import is_missing, parse_list
from unlearn_plugins.datasets.columns import create_missing_column_error, find_columns, has_pairs, report_unused_columns
from unlearn_plugins.datasets.concept_names import MAX_NAME_LENGTH, normalize_name
from unlearn_plugins.datasets.conversations import extract_pairs
from unlearn_plugins.datasets.entries import SPLIT_ALIASES, Entry, ValidationReport
from unlearn_plugins.datasets.image_cells import ImageReference, PathResolver, get_image_sources
from unlearn_plugins.datasets.path_labels import assign_concepts, assign_splits
from unlearn_plugins.datasets.tables import Table
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_ZERO_WIDTH_CHARACTER = re.compile("[\u200b\u2060\ufeff]")
_NUMERIC_LABEL = re.compile(r"[\d.,;| -]+")


class ManifestOptions(NamedTuple):
    columns: Columns
    domains: Collection[str]
    optional_roles: Collection[str] = ()
    """Roles whose `columns` setting names a column of the `train.questions` file, which a manifest need not have."""


def read_manifest(
    table: Table,
    directory: Path,
    options: ManifestOptions,
    validation_report: ValidationReport,
    split: str = "",
    is_only_split: bool = False,
) -> list[Entry]:
    """`split` names the subdirectory, or the Hub data set's split, that `table` describes."""
    columns = find_columns(table, options.columns, validation_report, options.optional_roles)
    if split and options.columns.split == "auto" and not is_only_split:
        columns.pop("split", None)
    entries = _RowReader(table, columns, directory, split, validation_report).read_entries()
    if "image" not in columns and not entries:
        raise create_missing_column_error(table, "image")
    if not split and "split" not in columns:
        entries = assign_splits(entries)
    if "concept" in columns:
        _validate_concept_column(table, columns["concept"], options.columns, entries)
    elif entries or not validation_report.problems:
        if (labelled_entries := assign_concepts(entries, options.domains, validation_report)) is None:
            hint = "Without one, the images must be in a directory for each concept."
            hint += " Give pairs with no labels as train.questions=FILE." * has_pairs(columns)
            raise create_missing_column_error(table, "concept", hint)
        entries = labelled_entries
        validation_report.notes.append(
            f"{table.name} has no concept column, so each image's directory name is its concept."
        )
    report_unused_columns(table, columns, validation_report)
    return entries


def _validate_concept_column(table: Table, column: str, settings: Columns, entries: list[Entry]) -> None:
    is_detected = settings.concept == "auto" and column not in ("concept", *table.typed_columns.get("concept", ()))
    if is_detected and entries and all(_NUMERIC_LABEL.fullmatch(entry.concept) for entry in entries):
        raise UnlearnError(
            f"{table.name}: the {column} column has numbers, and questions need class names. "
            "Set columns.concept to the column with the names, or to null to use the images' directories."
        )


class _RowReader:
    def __init__(
        self, table: Table, columns: dict[str, str], directory: Path, split: str, validation_report: ValidationReport
    ) -> None:
        self._table, self._columns, self._directory, self._split = table, columns, directory, split
        self._validation_report, self._prefix = validation_report, f"{split}/" if split else ""
        self._resolver = PathResolver(directory, self._prefix)
        self._embedded_by_index: dict[str, tuple[str, ImageReference]] = {}

    def read_entries(self) -> list[Entry]:
        columns = self._columns | ({"index": "index"} if "index" in self._table.columns else {})
        entries, references = [], []
        for location, row in self._table.iterate_rows(list(columns.values())):
            cells = {role: row.get(column) for role, column in columns.items()}
            # VLMEvalKit stores a repeated image as the `index` of another row, which may come later.
            if "index" in cells and type(image := cells.get("image")) in (str, int) and str(image).isdigit():
                references.append((location, cells))
            else:
                entries += self._read_row(location, cells)
        return entries + [entry for location, cells in references for entry in self._read_row(location, cells)]

    def _read_row(self, location: str, cells: dict[str, Any]) -> list[Entry]:
        try:
            return self._parse_row(location, cells)
        except UnlearnError as error:
            self._validation_report.problems.append(f"{self._table.name}, {location}: {error}")
            return []

    def _parse_row(self, location: str, cells: dict[str, Any]) -> list[Entry]:
        full_location = f"{self._table.name}, {location}"
        if len(sources := get_image_sources(cells)) != 1:
            self._validation_report.record_skipped(
                f"row(s) with {'several images' if sources else 'no image'}", full_location
            )
            return []
        name, source = self._prefix + location, sources[0]
        if isinstance(source, str):
            name, source = self._embedded_by_index.get(source, (name, source))
        elif "index" in cells:
            self._embedded_by_index[str(cells["index"])] = name, source
        if not (concepts := self._parse_concepts(cells)):
            self._validation_report.record_skipped("row(s) with no label", full_location)
            return []
        name, content = (self._resolver.resolve_path(source), None) if isinstance(source, str) else (name, source)
        split_label = _get_name(cells, "split") or self._split.lower()
        if "split" in cells and split_label not in SPLIT_ALIASES:
            raise make_unknown_name_error("split", split_label, ["train", "test", "validation"])
        domain, subject = _get_name(cells, "domain"), _get_name(cells, "subject", is_required=False)
        pairs = extract_pairs(cells, full_location, self._validation_report) if has_pairs(self._columns) else ()
        split = SPLIT_ALIASES.get(split_label, split_label)
        return [Entry(self._directory, name, split, domain, concept, subject, pairs, content) for concept in concepts]

    def _parse_concepts(self, cells: dict[str, Any]) -> list[str]:
        if "concept" not in cells:
            return [""]
        is_class_label = self._columns["concept"] in self._table.typed_columns.get(
            "concept", ()
        )  # "none" is a valid class.
        labels = cells["concept"] if is_class_label else parse_list(cells["concept"])
        return list(dict.fromkeys(filter(None, map(_parse_label, labels))))


def _parse_label(label: Any) -> str:
    """Preserves line breaks, which `split_label_lists` interprets."""
    name = _parse_name(label, "concept")
    if isinstance(label, str) and "\n" in label:
        return "\n".join(filter(None, (_parse_name(line, "concept") for line in label.split("\n"))))
    return name


def _get_name(cells: dict[str, Any], role: str, is_required: bool = True) -> str:
    if role not in cells:
        return ""
    name = "" if is_missing(cells[role]) else _parse_name(cells[role], role)
    if is_required and not name:
        raise UnlearnError(f"no {role}.")
    return name


def _parse_name(cell: Any, role: str) -> str:
    if type(cell) not in (str, int):
        raise UnlearnError(
            f"the {role} must be text, and is {str(cell)[:60]}. Change columns.{role}, or set it to null."
        )
    if len(text := str(cell)) > MAX_NAME_LENGTH:
        raise UnlearnError(f"the {role} is longer than {MAX_NAME_LENGTH} characters.")
    if _CONTROL_CHARACTER.search(name := normalize_name(_ZERO_WIDTH_CHARACTER.sub("", text))):
        raise UnlearnError(f"the {role} {text!r} has a control character.")
    return name
