"""Formats tables as JSON and CSV."""

import csv
import io
import json
import re
from collections.abc import Sequence
from operator import or_
from typing import Any

from unlearn_plugins.core.net_score import NET_SCORE
from unlearn_plugins.core.worst_case import WORST_CASE
from unlearn_plugins.report.comparison import Comparison, Row
from unlearn_plugins.report.costs import compute_costs
from unlearn_plugins.report.grids import select_columns
from unlearn_plugins.storage.schemas import MetricDefinition
from unlearn_plugins.utils.terminal import escape_control_characters

_JSON_FORMAT = 1
# A spreadsheet in another locale splits at a semicolon or a tab, and may then take a line break for a new row.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\n]))(?=[ \"]*[=+@-])")


def format_json(comparisons: Sequence[Comparison], parts: Sequence[str]) -> str:
    tables = [
        {
            "title": comparison.title,
            "sections": [
                {"title": section.title, "rows": [_build_record(comparison, row, parts) for row in section.rows]}
                for section in comparison.sections
            ],
            "revivals": [
                {"title": group.title, "methods": {label: revival.results for label, revival in group.members.items()}}
                for group in (comparison.revival_groups if "revival" in parts else [])
            ],
        }
        for comparison in comparisons
    ]
    return json.dumps({"format": _JSON_FORMAT, "tables": tables}) + "\n"


def format_csv(comparisons: Sequence[Comparison], parts: Sequence[str]) -> str:
    leading_records, trailing_records = [], []
    for comparison in comparisons:
        trailing_metrics = {column.name for column in comparison.columns if _is_trailing(column)}
        for section in comparison.sections:
            for row in section.rows:
                leading, trailing = _flatten_record(_build_record(comparison, row, parts), trailing_metrics)
                leading_records.append({"table": comparison.title, "section": section.title, **leading})
                trailing_records.append(trailing)
    records = list(map(or_, leading_records, trailing_records, strict=True))
    names, output = list({name: 0 for record in leading_records + trailing_records for name in record}), io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_escape_cell, names))
    writer.writerows([_escape_cell(record.get(name)) for name in names] for record in records)
    return output.getvalue()


def _is_trailing(column: MetricDefinition) -> bool:
    """These metrics come last, so that the other columns have the same index with and without them."""
    return column.measures_damage or column is NET_SCORE or column is WORST_CASE


def _build_record(comparison: Comparison, row: Row, parts: Sequence[str]) -> dict[str, Any]:
    columns = [column for part in parts for column in select_columns(comparison, part)]
    names = [column.name for column in sorted(columns, key=lambda column: (column is WORST_CASE, _is_trailing(column)))]
    return {
        "method": row.label,
        "metrics": {name: estimate and estimate.model_dump() for name in names for estimate in [row.scores[name]]},
        "best": [name for name in names if name in row.best_metrics],
        "lacks": row.missing_concepts,
        "warnings": row.warnings,
        **{
            name.lower(): row.describe_revival(protocol) or None
            for protocol, name in comparison.revival_headings.items()
        },
        **compute_costs(row),
        **({name: row.sample.get(name) for name in ("image", "prompt", "answer")} if "answers" in parts else {}),
        "directories": [str(run.path) for run in row.runs],
        "collapsed_runs": None if row.is_base_model else row.collapsed_count,
    }


def _flatten_record(record: dict[str, Any], trailing_metrics: set[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the leading columns, and those that follow the leading columns of all records."""
    leading, trailing = {"method": record.pop("method")}, {"collapsed_runs": record["collapsed_runs"]}
    for metric, estimate in record.pop("metrics").items():
        # A plugin's metric may have the name of another column, such as `updates`.
        name = f"metric_{metric}" if metric in ("table", "section", "method") or metric in record else metric
        flat = trailing if metric in trailing_metrics else leading
        flat[name] = estimate["value"] if estimate else "not run"
        flat |= {f"{name}_{key}": estimate and estimate[key] for key in ("low", "high", "n")}
        if estimate and "label" in estimate:
            trailing[f"{name}_label"] = estimate["label"]
    del record["directories"], record["collapsed_runs"]
    leading |= {name: ", ".join(value) if isinstance(value, list) else value for name, value in record.items()}
    return leading, trailing


def _escape_cell(value: Any) -> Any:
    return _FORMULA_START.sub("'", escape_control_characters(value)) if isinstance(value, str) else value
