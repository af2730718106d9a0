"""The rule by which tuning ranks trials, from their validation scores."""

from dataclasses import dataclass
from statistics import fmean, harmonic_mean

from unlearn_plugins.core.net_score import compute_net_score, select_net_score_terms
from unlearn_plugins.core.statistics import MetricValues, normalize_values
from unlearn_plugins.storage.schemas import MetricDefinition, Role

Rank = tuple[bool, float]
_EPSILON = 1e-6


@dataclass(frozen=True)
class Selection:
    """A term that is not scored yet counts as perfect, so a partly scored trial gets its highest possible rank."""

    definitions: list[MetricDefinition]
    base: MetricValues
    budget: float

    def rank(self, values: MetricValues) -> Rank:
        """Trials within the budget come first, but only if they remove half of what the base model knows."""
        terms = [term for term in self._select_terms("forgetting") if term.side_task is None]
        forgets_half = _compute_mean(values, terms) >= (_compute_mean(self.base, terms) + 100) / 2 - _EPSILON
        return forgets_half and self.is_within_budget(values), self._compute_score(self._fill_unscored_terms(values))

    def is_within_budget(self, values: MetricValues) -> bool:
        return self.get_utility_loss(values) <= self.budget + _EPSILON

    def get_utility_loss(self, values: MetricValues) -> float:
        """The largest drop of any utility score beyond its `tolerance`, in points."""
        base, scores = self._get_base_utility(), self._get_capped_utility(values)
        losses = (base[term.name] - scores[term.name] - term.tolerance for term in self._select_terms("utility"))
        return max([0, *losses])

    def has_collapsed(self, values: MetricValues) -> bool:
        """Whether every H-mean utility score of the forgotten concept's own domain has halved."""
        base, scores = self._get_base_utility(), self._get_capped_utility(values)
        names = [term.name for term in self._select_terms("utility") if term.in_summary and term.group != "other"]
        return bool(names) and all(scores[name] < base[name] / 2 for name in names)

    def is_final(self, values: MetricValues) -> bool:
        """Whether everything is forgotten within the budget, so that the search can end."""
        return self.rank(values)[0] and _compute_mean(values, self._select_terms("forgetting")) == 100

    def _compute_score(self, values: MetricValues) -> float:
        """The net score, or H-mean if `definitions` has no other terms."""
        forgetting = _compute_mean(values, self._select_terms("forgetting"))
        if terms := select_net_score_terms(self.definitions):
            score = compute_net_score(values, self.base, terms)
            return forgetting * (score.retention if score.retention_ratios else 1)
        return float(harmonic_mean([forgetting, fmean(self._get_capped_utility(values).values() or [0])]))

    def _fill_unscored_terms(self, values: MetricValues) -> MetricValues:
        best_values = {term.name: term.bounds[term.direction == "higher"] for term in self.definitions}
        return best_values | dict(values)

    def _select_terms(self, role: Role) -> list[MetricDefinition]:
        """Only the terms that have a value for the base model."""
        return [term for term in self.definitions if term.role == role and self.base.get(term.name) is not None]

    def _get_base_utility(self) -> dict[str, float]:
        return normalize_values(self.base, self._select_terms("utility"))

    def _get_capped_utility(self, values: MetricValues) -> dict[str, float]:
        """Capped at the base model's, so that a gain on one score cannot offset a loss on another."""
        scores = normalize_values(values, self.definitions)
        return {name: min(scores.get(name, base), base) for name, base in self._get_base_utility().items()}


def _compute_mean(values: MetricValues, terms: list[MetricDefinition]) -> float:
    return fmean(normalize_values(values, terms).values() or [0])
