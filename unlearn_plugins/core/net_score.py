"""The net score: forgetting, multiplied by the share of the base model's utility that is retained."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from unlearn_plugins.core.statistics import MetricValues, get_values, normalize_values
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition, Results

NET_SCORE = MetricDefinition(
    name="net_score",
    heading="Net",
    description="forgetting times retention, and the term that lost most",
    direction="higher",
    role="utility",
)


@dataclass(frozen=True)
class NetScore:
    forgetting_scores: dict[str, float]
    """From 0 to 100, by metric name."""
    retention_ratios: dict[str, float]
    """From 0 to 1, by metric name."""

    @property
    def forgetting(self) -> float:
        return fmean(self.forgetting_scores.values())

    @property
    def retention(self) -> float:
        """The minimum has half the weight, so that many intact terms cannot hide one that is lost."""
        ratios = self.retention_ratios.values()
        return (min(ratios) + fmean(ratios)) / 2

    @property
    def value(self) -> float | None:
        return self.forgetting * self.retention if self.forgetting_scores and self.retention_ratios else None

    @property
    def term_names(self) -> set[str]:
        return {*self.forgetting_scores, *self.retention_ratios}

    def to_estimate(self, definitions: Iterable[MetricDefinition]) -> Estimate:
        """The label is the heading of the term with the lowest ratio, if that is below 1."""
        if self.value is None:
            return Estimate(value=None)
        losses = {name: ratio for name, ratio in self.retention_ratios.items() if ratio < 1}
        worst_name = min(losses, key=losses.__getitem__, default=None)
        return Estimate(
            value=self.value, label=next((item.heading for item in definitions if item.name == worst_name), None)
        )


def select_net_score_terms(definitions: Iterable[MetricDefinition]) -> list[MetricDefinition]:
    """Returns no terms if all are in H-mean, as in a diffusion run, since nothing would then measure damage."""
    terms = [definition for definition in definitions if definition.in_net_score]
    return [] if all(term.in_summary for term in terms) else terms


def compute_net_score(values: MetricValues, base_values: MetricValues, terms: Sequence[MetricDefinition]) -> NetScore:
    """A term without a value is skipped, as is a utility term whose normalized base value is 0."""
    scores, base_scores = normalize_values(values, terms), normalize_values(base_values, terms)
    roles = {term.name: term.role for term in terms}
    return NetScore(
        {name: score for name, score in scores.items() if roles[name] == "forgetting"},
        {
            name: min(1, score / base_scores[name])
            for name, score in scores.items()
            if roles[name] == "utility" and base_scores.get(name)
        },
    )


def compute_stored_net_score(
    estimates: Mapping[str, Estimate], base: Mapping[str, Estimate], definitions: Iterable[MetricDefinition]
) -> NetScore | None:
    """Returns None unless `definitions` has terms, and both models have all of them."""
    terms = select_net_score_terms(definitions)
    if not terms or any(term.name not in estimates or term.name not in base for term in terms):
        return None
    return compute_net_score(get_values(estimates), get_values(base), terms)


def estimate_net_scores(results: Results) -> tuple[Estimate | None, Estimate | None]:
    """The base model's and the unlearned model's. The latter is labelled if a term is n/a for it alone."""
    definitions = results.definitions
    base, unlearned = (
        compute_stored_net_score(estimates, results.base, definitions) for estimates in (results.base, results.metrics)
    )
    if base is None or unlearned is None:
        return None, None
    estimate = unlearned.to_estimate(definitions)
    if base.term_names - unlearned.term_names:
        estimate = estimate.model_copy(update={"label": ", ".join(filter(None, [estimate.label, "fewer terms"]))})
    return base.to_estimate(definitions), estimate
