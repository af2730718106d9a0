"""Reads the rows of a table of literal prompts, in the layout of ESD's and I2P's CSV files."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from unlearn_plugins.datasets.cells import is_missing, parse_list
from unlearn_plugins.datasets.concept_names import MAX_NAME_LENGTH, normalize_name
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.prompts import MAX_PROMPT_COUNT
from unlearn_plugins.datasets.tables import Table, normalize_heading, read_table
from unlearn_plugins.utils.errors import UnlearnError

MAX_PROMPT_LENGTH = 10_000
# For each field, the first of its column names that the table has is used.
_COLUMN_NAMES = {
    "prompt": ("prompt", "prompts", "text", "caption"),
    "seed": ("evaluation_seed", "sd_seed", "seed"),
    "guidance": ("evaluation_guidance", "sd_guidance_scale", "guidance_scale", "guidance"),
    "concept": ("concept", "class", "artist", "label", "categories", "category"),
    "anchor": ("anchor",),
    "split": ("split",),
    "case_number": ("case_number",),
}
_IS_TRAINING = {"": False, "test": False, "eval": False, "train": True, "training": True}
_SEED = re.compile(r"(-?\d{1,20})(?:[.,]00?)?")  # pandas writes 11.0 in a column that has an empty cell.
_GUIDANCE = re.compile(r"\d{1,3}(?:[.,]\d+)?(?:[eE][+-]?0?\d)?")


@dataclass(frozen=True)
class PromptRow:
    location: str
    """The file and line number, for error messages."""
    text: str
    labels: tuple[str, ...]
    anchor: str
    seed: int | None
    guidance: float | None
    case_number: str | None
    is_training: bool


@dataclass(frozen=True)
class PromptRows:
    rows: list[PromptRow]
    columns: dict[str, str]
    """Maps each field that the table has to its column name."""
    notes: list[str]


def read_prompt_rows(path: Path) -> PromptRows:
    validation_report = ValidationReport()
    table = read_table(path, _is_known_column, validation_report)
    columns, rows = _find_columns(table), list[PromptRow]()
    records = list(islice(table.iterate_rows(list(columns.values())), MAX_PROMPT_COUNT + 1))
    if len(records) > MAX_PROMPT_COUNT:
        raise UnlearnError(f"{path} has more than {MAX_PROMPT_COUNT:,} prompts.")
    for row_location, cells in records:
        try:
            values = {field: _format_cell(cells.get(column)) for field, column in columns.items()}
            rows.append(_parse_row(f"{path}, {row_location}", values))
        except UnlearnError as error:
            raise UnlearnError(f"{path}, {row_location}: {error}") from error
    if validation_report.problems:
        raise UnlearnError(validation_report.problems[0])
    notes = validation_report.get_notes()
    if unused_columns := [column for column in table.columns if column and column not in columns.values()]:
        notes.append(f"These columns of {path} are not used: {', '.join(unused_columns)}.")
    for field, default in (("seed", "a seed derived from the prompt"), ("guidance", "diffusion.guidance")):
        if field in columns and (count := sum(getattr(row, field) is None and not row.is_training for row in rows)):
            notes.append(f"Test rows with an empty {columns[field]}, which use {default}: {count:,}.")
    return PromptRows(rows, columns, notes)


def _is_known_column(heading: str) -> bool:
    return any(normalize_heading(heading) in names for names in _COLUMN_NAMES.values())


def _find_columns(table: Table) -> dict[str, str]:
    counts = Counter(table.columns)
    candidates = {field: [name for name in names if counts[name]] for field, names in _COLUMN_NAMES.items()}
    columns = {field: names[0] for field, names in candidates.items() if names}
    if "prompt" not in columns:
        raise UnlearnError(
            f"{table.name} needs a prompt column, named in its first row. "
            f"Its columns are {','.join(table.columns)[:200]!r}."
        )
    if duplicate_columns := [column for column in columns.values() if counts[column] > 1]:
        raise UnlearnError(f"{table.name} has two columns named {duplicate_columns[0]}. Rename one.")
    return columns


def _format_cell(cell: Any) -> str:
    return "" if is_missing(cell, is_free_text=True) else str(cell).strip()


def _parse_row(location: str, values: dict[str, str]) -> PromptRow:
    if not 0 < len(text := values["prompt"]) <= MAX_PROMPT_LENGTH:
        raise UnlearnError(f"the prompt has {len(text):,} characters. It needs 1 to {MAX_PROMPT_LENGTH:,}.")
    non_missing = {field: value for field, value in values.items() if not is_missing(value)}
    if any(len(non_missing.get(field, "")) > MAX_NAME_LENGTH for field in ("concept", "anchor")):
        raise UnlearnError(f"the concept or the anchor has more than {MAX_NAME_LENGTH} characters.")
    if (split := non_missing.get("split", "").lower()) not in _IS_TRAINING:
        raise UnlearnError(f"the split {split[:40]!r} must be train or test.")
    names = (name for item in parse_list(non_missing.get("concept")) for name in re.split(r"[,;|]", str(item)))
    labels = tuple(dict.fromkeys(filter(None, (normalize_name(name).rstrip(".") for name in names))))
    return PromptRow(
        location=location,
        text=text,
        labels=labels,
        anchor=non_missing.get("anchor", ""),
        seed=_parse_seed(non_missing["seed"]) if "seed" in non_missing else None,
        guidance=_parse_guidance(non_missing["guidance"]) if "guidance" in non_missing else None,
        case_number=non_missing.get("case_number"),
        is_training=_IS_TRAINING[split],
    )


def _parse_seed(value: str) -> int:
    match = _SEED.fullmatch(value)
    if not match or not -(2**63) <= int(match[1]) < 2**64:  # The range of torch.Generator.manual_seed.
        raise UnlearnError(
            f"the seed {value[:40]!r} must be a 64-bit integer, with no thousands separator or exponent."
        )
    return int(match[1])


def _parse_guidance(value: str) -> float:
    if not _GUIDANCE.fullmatch(value):
        raise UnlearnError(f"the guidance scale {value[:40]!r} must be a non-negative number, such as 7.5.")
    return float(value.replace(",", "."))
