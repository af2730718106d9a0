"""Chooses a table's metric columns from the definitions that its runs store."""

from collections.abc import Sequence

from unlearn_plugins.core.net_score import NET_SCORE, select_net_score_terms
from unlearn_plugins.core.statistics import HARMONIC_MEAN, select_summary_metrics
from unlearn_plugins.core.worst_case import WORST_CASE, select_worst_case_terms
from unlearn_plugins.storage.schemas import MetricDefinition, Results


def get_part(definition: MetricDefinition) -> str:
    """Return the table that lists the metric, as a value of `--show`."""
    if definition.measures_damage:
        return "damage"
    return "checks" if definition.role == "diagnostic" else "scores"


def collect_columns(results: Sequence[Results]) -> list[MetricDefinition]:
    """Return the metrics to display. A definition from a run that measured the metric takes precedence."""
    definitions = {definition.name: definition for stored in results for definition in stored.definitions}
    definitions |= {item.name: item for stored in results for item in stored.definitions if item.name in stored.metrics}
    nonzero = {
        name
        for stored in results
        for name, estimate in (*stored.metrics.items(), *stored.base.items())
        if estimate.value
    }
    # H-mean is computed from the columns, so its terms are never hidden.
    shown = [
        item for item in definitions.values() if item.in_summary or not item.hidden_at_zero or item.name in nonzero
    ]
    has_summary = all(select_summary_metrics(shown, role) for role in ("forgetting", "utility"))
    has_net_score = any(select_net_score_terms(stored.definitions) for stored in results)
    has_worst_case = any(select_worst_case_terms(stored.metrics, stored.definitions) for stored in results)
    return [*shown, *[HARMONIC_MEAN] * has_summary, *[NET_SCORE] * has_net_score, *[WORST_CASE] * has_worst_case]


def describe_columns(columns: Sequence[MetricDefinition], *, is_scores_table: bool) -> str:
    """Return the legend of a grid with `columns`."""
    continuous = [column.heading for column in columns if column.continuous and column.bounds != (0, 100)]
    unit = f"Percentages, except {', '.join(continuous)}," if continuous else "Percentages,"
    sentences = [f"{'Means,' if len(continuous) == len(columns) else unit} with 95% intervals."]
    if HARMONIC_MEAN in columns:
        forgetting, utility = (
            ", ".join(map(_describe_term, select_summary_metrics(columns, role))) for role in ("forgetting", "utility")
        )
        sentences.append(f"H-mean is the harmonic mean of forgetting ({forgetting}) and utility ({utility}).")
    if NET_SCORE in columns:
        sentences.append(
            "Net is forgetting times retention, and includes the Damage tables. Retention is the average of the worst "
            "and the mean ratio to the base model, each at most 1. The term that lost most is in parentheses."
        )
    if WORST_CASE in columns:
        sentences.append(
            "Worst case is the highest rate of recognition under any leak probe or attack, which is in parentheses. "
            "A row is not ranked on it if another has an attack, or a valid control, that it lacks."
        )
    if is_scores_table:
        sentences.append("Over budget: the settings that tuning chose lost more utility in validation than it allows.")
        sentences.append("Revival: the fine-tuning stage at which the concept was recovered, or R if it never was.")
    return " ".join(sentences)


def _describe_term(column: MetricDefinition) -> str:
    term = column.heading if column.bounds == (0, 100) else f"{column.heading} scaled to 100"
    return term if column.direction == "higher" else f"100 minus {term}"
