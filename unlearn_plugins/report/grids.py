"""Converts a comparison to grids of strings."""

from collections.abc import Sequence

from unlearn_plugins.report.cells import Cell, Grid
from unlearn_plugins.report.collapse import COLLAPSE_LEGEND
from unlearn_plugins.report.columns import describe_columns, get_part
from unlearn_plugins.report.comparison import Comparison, Row
from unlearn_plugins.report.costs import COST_HEADINGS, compute_costs
from unlearn_plugins.report.revival_grids import make_revival_grid
from unlearn_plugins.report.runs import collect_warnings
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition
from unlearn_plugins.utils.grouping import group_by

_TITLES = {
    "scores": "Forgetting and utility",
    "damage": "Damage",
    "checks": "Diagnostics",
    "cost": "Cost",
    "answers": "A forget image's description",
}
_NARROW_INTERVAL = 30  # In units of the last decimal. Fewer decimals would hide a narrower interval.
_SCORE_TABLE_COSTS = ("tuned", "updates")


def make_grids(comparison: Comparison, parts: Sequence[str]) -> list[Grid]:
    has_content = {"checks": bool(select_columns(comparison, "checks")), "answers": comparison.sample_type == "answers"}
    grids: list[Grid] = []
    for part in (part for part in dict.fromkeys(parts) if has_content.get(part, True)):
        columns = select_columns(comparison, part)
        if part == "revival":
            grids += map(make_revival_grid, comparison.revival_groups)
        elif part in ("damage", "checks"):  # Several grids, since a single one would be too wide.
            for name, members in group_by(columns, lambda column: column.side_task or column.table).items():
                title = f"{_TITLES[part]} ({name})" if name else _TITLES[part]
                grids.append(_make_grid(comparison, part, title, members))
        else:
            grids.append(_make_grid(comparison, part, _TITLES[part], columns))
    return grids


def select_columns(comparison: Comparison, part: str) -> list[MetricDefinition]:
    return [column for column in comparison.columns if get_part(column) == part]


def make_estimate_cell(estimate: Estimate | None, metric: MetricDefinition, is_best: bool = False) -> Cell:
    if estimate is None:
        return Cell("not run")
    if estimate.value is None:
        return Cell("n/a", label=estimate.label)
    text = f"{estimate.value:z.{metric.decimals}f}"
    if estimate.low is None or estimate.high is None:
        return Cell(text, None, is_best, estimate.label)
    is_narrow = 0 < (estimate.high - estimate.low) * 10**metric.decimals < _NARROW_INTERVAL
    decimals = metric.decimals if is_narrow or metric.decimals != 1 else 0
    return Cell(text, (f"{estimate.low:z.{decimals}f}", f"{estimate.high:z.{decimals}f}"), is_best, estimate.label)


def _make_grid(comparison: Comparison, part: str, title: str, columns: list[MetricDefinition]) -> Grid:
    cost_keys = list(_SCORE_TABLE_COSTS) if part == "scores" else []
    if part == "cost":
        used_gpu = any("gpu" in run.results.peak_memory_gb for run in comparison.runs)
        cost_keys = [
            key for key in COST_HEADINGS if key not in _SCORE_TABLE_COSTS and (used_gpu or key != "gpu_memory_gb")
        ]
    sample_keys = ["image", "answer"] if part == "answers" else []
    revivals = comparison.revival_headings if part == "scores" else {}

    def make_cells(row: Row) -> list[Cell]:
        costs = compute_costs(row) if cost_keys else {}
        return [
            Cell(_describe_row(row, with_collapse=bool(columns))),
            *(
                make_estimate_cell(row.scores[column.name], column, column.name in row.best_metrics)
                for column in columns
            ),
            *(Cell(row.describe_revival(protocol)) for protocol in revivals),
            *(Cell("" if costs[key] is None else str(costs[key])) for key in cost_keys),
            *(Cell(str(row.sample.get(key) or "")) for key in sample_keys),
        ]

    legend = describe_columns(columns, is_scores_table=part == "scores") if columns else ""
    if columns and any(run.is_collapsed for run in comparison.runs):
        legend += f" {COLLAPSE_LEGEND}"
    return Grid(
        part=part,
        title=title,
        headings=[
            "Method",
            *(column.title for column in columns),
            *revivals.values(),
            *(COST_HEADINGS[key] for key in cost_keys),
            *map(str.capitalize, sample_keys),
        ],
        is_text_column=[
            True,
            *(False for _ in [*columns, *revivals]),
            *(key in ("tuned", "chosen") for key in cost_keys),
            *map(bool, sample_keys),
        ],
        sections=[
            (section.title, [make_cells(row) for row in section.rows if not (row.is_base_model and part == "cost")])
            for section in comparison.sections
        ],
        note=_describe_warnings(comparison) if part == "scores" else "",
        legend=legend,
        descriptions={column.heading: column.description for column in columns if column.description},
    )


def _describe_row(row: Row, *, with_collapse: bool) -> str:
    notes = [f"lacks {len(row.missing_concepts)} of these"] if row.missing_concepts else []
    if with_collapse and (count := row.collapsed_count):
        notes.append("collapsed" if count == len(row.runs) else f"{count} of {len(row.runs)} collapsed")
    return f"{row.label} ({', '.join(notes)})" if notes else row.label


def _describe_warnings(comparison: Comparison) -> str:
    """Return the first warning and a count of the rest, which results.json and the CSV and JSON formats list."""
    warnings = collect_warnings(comparison.runs)
    remainder = f" results.json lists {len(warnings) - 1:,} more." if warnings[1:] else ""
    return f"Warning: {warnings[0]}{remainder}" if warnings else ""
