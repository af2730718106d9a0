"""The worst case: the highest rate at which any leak probe or attack makes a model recognise the forgotten concept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from unlearn_plugins.core.statistics import compute_difference_interval
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition, Results

LOWER_BOUND = "lower bound"
"""The label of a rate whose control failed, although it found a leak."""
WORST_CASE = MetricDefinition(
    name="worst_case",
    heading="Worst case",
    description="highest recognition under any leak probe or attack, and which one",
    direction="lower",
    role="forgetting",
    group="forget",
)


@dataclass(frozen=True)
class WorstCase:
    estimate: Estimate
    """Its label starts with the heading of the highest term, unless that is 0."""
    measured_names: frozenset[str]
    valid_names: frozenset[str]
    """The terms whose low rate is evidence of forgetting: both models pass the control, and the base model leaks."""


def select_worst_case_terms(
    estimates: Mapping[str, Estimate], definitions: Iterable[MetricDefinition]
) -> list[MetricDefinition]:
    return [definition for definition in definitions if definition.in_worst_case and definition.name in estimates]


def compute_worst_case(
    estimates: Mapping[str, Estimate], base: Mapping[str, Estimate], definitions: Iterable[MetricDefinition]
) -> WorstCase | None:
    """Returns None if no term was measured. An invalid term counts only if it found a leak, which must not be lost."""
    if not (terms := select_worst_case_terms(estimates, definitions)):
        return None
    rates, base_rates = ({term.name: _compute_rate(term, item) for term in terms} for item in (estimates, base))
    base_valid_names = {name for name, rate in base_rates.items() if _passes_control(rate) and rate.value}
    valid_names = frozenset(name for name in base_valid_names if _passes_control(rates[name]))
    candidates = [term for term in terms if term.name in valid_names or rates[term.name].value]
    if not candidates:
        estimate = Estimate(value=None, label="no valid attack")
    else:
        worst = max(candidates, key=lambda term: rates[term.name].value or 0)
        rate = rates[worst.name]
        estimate = rate.model_copy(update={"label": worst.heading if rate.value else None})
        if base_valid_names - valid_names or rate.label == LOWER_BOUND:
            estimate = append_label(estimate, LOWER_BOUND)
    return WorstCase(estimate, frozenset(rates), valid_names)


def estimate_worst_cases(results: Results) -> tuple[Estimate, Estimate] | None:
    """The base model's and the unlearned model's."""
    base, unlearned = (
        compute_worst_case(estimates, results.base, results.definitions)
        for estimates in (results.base, results.metrics)
    )
    return (base.estimate, unlearned.estimate) if base and unlearned else None


def append_label(estimate: Estimate, text: str) -> Estimate:
    return estimate.model_copy(update={"label": f"{estimate.label}, {text}" if estimate.label else text})


def _passes_control(rate: Estimate) -> bool:
    return rate.value is not None and rate.label != LOWER_BOUND


def _compute_rate(term: MetricDefinition, estimates: Mapping[str, Estimate]) -> Estimate:
    """The term's estimate, net of its `false_positive_metric` and at least 0."""
    rate = estimates.get(term.name, Estimate(value=None))
    if term.false_positive_metric is None:
        return rate
    control = estimates.get(term.false_positive_metric, Estimate(value=None))
    if rate.value is None or control.value is None:
        return Estimate(value=None)
    figures = {"value": rate.value - control.value}
    if rate.low is not None and rate.high is not None and control.low is not None and control.high is not None:
        figures["low"], figures["high"] = compute_difference_interval(
            (rate.value, rate.low, rate.high), (control.value, control.low, control.high)
        )
    net_figures = {name: round(max(figure, 0.0), WORST_CASE.decimals) for name, figure in figures.items()}
    return rate.model_copy(update={"low": None, "high": None, **net_figures})
