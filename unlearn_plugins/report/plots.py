"""The report's plots, as SVG."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from unlearn_plugins.core.statistics import compute_role_score, get_values
from unlearn_plugins.report.comparison import Row, Section
from unlearn_plugins.report.revival_grids import CONTROL_LABEL
from unlearn_plugins.report.revivals import RevivalGroup
from unlearn_plugins.report.runs import RunRecord
from unlearn_plugins.report.variants import REFERENCE_LABELS, RETAIN_LABEL
from unlearn_plugins.storage.schemas import MetricDefinition
from unlearn_plugins.utils.terminal import to_single_line

# Okabe and Ito's palette, which color-blind readers can distinguish.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31")
_MARKERS = "os^DvP<X>h*"
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MAX_COLUMNS, _MAX_LABEL_LENGTH = 4, 44


def plot_trade_off(sections: Sequence[Section], labels: Sequence[str], columns: list[MetricDefinition]) -> bytes:
    """Plot the two factors of H-mean."""

    def compute_point(row: Row) -> list[float | None]:
        return [compute_role_score(get_values(row.scores), columns, role) for role in ("utility", "forgetting")]

    return _plot_points(sections, labels, compute_point, ("Utility (H-mean)", "Forgetting (H-mean)"))


def plot_net_trade_off(sections: Sequence[Section], labels: Sequence[str]) -> bytes:
    """Plot the two factors of the net score. A row without one is omitted."""

    def compute_point(row: Row) -> Sequence[float | None]:
        return row.net_score.compute_point() if row.net_score else [None]

    return _plot_points(sections, labels, compute_point, ("Retention (Net)", "Forgetting (Net)"))


def _plot_points(
    sections: Sequence[Section],
    labels: Sequence[str],
    compute_point: Callable[[Row], Sequence[float | None]],
    axis_labels: tuple[str, str],
) -> bytes:
    styles = {label: style for label, *style in zip(labels, cycle(_COLORS), cycle(_MARKERS))}
    with _create_panels(len(sections), height=3) as (figure, panels, svg):
        handles, collapse_handle = {}, None
        for section, panel in zip(sections, panels, strict=False):
            for row in section.rows:
                point = compute_point(row)
                if None not in point and (row.is_base_model or row.label in styles):
                    reference_style = "black", "x" if row.label == RETAIN_LABEL else "+"
                    color, marker = reference_style if row.is_base_model else styles[row.label]
                    (handles[row.label],) = panel.plot(*point, marker, color=color, markersize=9, alpha=0.8)
                    if row.collapsed_count:
                        (collapse_handle,) = panel.plot(*point, "x", color="black", markersize=14)
            panel.set(
                xlim=(-5, 105),
                ylim=(-5, 105),
                xlabel=axis_labels[0],
                ylabel=axis_labels[1],
                title=_truncate_label(section.title),
            )
            panel.grid(alpha=0.25)
        legend_labels = [label for label in (*REFERENCE_LABELS, *labels) if label in handles]
        column_count = (
            7 if max(map(len, legend_labels), default=0) < 16 and len(sections) > 2 else min(len(sections) + 1, 3)
        )
        legend = [handles[label] for label in legend_labels], list(map(_truncate_label, legend_labels))
        if collapse_handle:
            legend = [*legend[0], collapse_handle], [*legend[1], "collapsed"]
        figure.legend(*legend, loc="outside lower center", ncols=column_count, frameon=False)
    return svg.getvalue()


def plot_loss_curves(variants: dict[str, list[RunRecord]]) -> bytes:
    """Plot one panel per variant, since their losses have different scales."""
    with _create_panels(len(variants), height=2.4) as (_, panels, svg):
        for (label, runs), panel in zip(variants.items(), panels, strict=False):
            lines = []
            for run, color in zip(runs, _COLORS, strict=False):
                losses = run.training["losses"]
                lines += panel.plot(range(1, len(losses) + 1), losses, color=color, linewidth=1)
            names = [_truncate_label(f"{run.concept}, seed {run.seed}") for run in runs[: len(lines)]]
            panel.legend(lines, names, fontsize=7, frameon=False)
            panel.set(xlabel="Update", ylabel="Loss", title=_truncate_label(label))
    return svg.getvalue()


def plot_revival_curves(group: RevivalGroup) -> bytes:
    """Plot one panel per metric. In individual mode, a method has one line per fine-tuning concept."""
    first = group.first.results
    members = {
        label: [run["stages"] for run in revival.results["courses"].values()]
        for label, revival in group.members.items()
    }
    styles = [*zip(members, cycle(_COLORS), cycle(_MARKERS)), (CONTROL_LABEL, "black", "+")]
    with _create_panels(len(first["thresholds"]), height=3.4, min_width=9) as (figure, panels, svg):
        handles = {}
        for metric, panel in zip(group.first.definitions, panels, strict=True):
            name, threshold = metric.name, first["thresholds"][metric.name]
            for label, color, marker in styles:
                for stages in members.get(label, [first["control"]]):
                    curve = [*map(int, stages)], [scores[name]["value"] for scores in stages.values()]
                    (handles[label],) = panel.plot(*curve, marker=marker, color=color, linewidth=1.2, alpha=0.8)
            handles["threshold"] = panel.axhline(threshold, color="grey", linestyle="--", linewidth=1)
            panel.set(xlabel="Concepts learned" if group.first.is_sequential else "Epochs", ylabel=metric.heading)
            panel.locator_params("x", integer=True)
        figure.legend(handles.values(), list(map(_truncate_label, handles)), loc="outside right center", frameon=False)
    return svg.getvalue()


@contextmanager
def _create_panels(
    panel_count: int, height: float, min_width: float = 4.6
) -> Iterator[tuple[Figure, list[Any], io.BytesIO]]:
    row_count = math.ceil(panel_count / _MAX_COLUMNS)
    column_count, svg = math.ceil(panel_count / row_count), io.BytesIO()
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((max(min_width, 3 * column_count), height * row_count + 0.5), layout="constrained")
        yield figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)], svg
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})


def _truncate_label(text: str) -> str:
    line = to_single_line(text)
    return line if len(line) <= _MAX_LABEL_LENGTH else line[: _MAX_LABEL_LENGTH - 3] + "..."
