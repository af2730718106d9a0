"""Pools the net scores of a row's runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from unlearn_plugins.core.net_score import NET_SCORE, NetScore
from unlearn_plugins.report.pooling import pool_estimates
from unlearn_plugins.report.runs import RunRecord
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition


@dataclass(frozen=True)
class PooledNetScore:
    """Each run is scored before pooling, so that a gain in one run cannot offset a loss in another."""

    by_concept: Mapping[str, Sequence[NetScore]]

    @property
    def terms(self) -> set[tuple[str, str]]:
        """The (concept, metric name) pairs that have a value in every seed."""
        return {
            (concept, name)
            for concept, seeds in self.by_concept.items()
            for name in set.intersection(*(score.term_names for score in seeds))
        }

    def compute_point(self) -> list[float]:
        """Returns the mean retention and the mean forgetting, both from 0 to 100."""
        concepts = self.by_concept.values()
        return [
            100 * fmean(fmean(score.retention for score in seeds) for seeds in concepts),
            fmean(fmean(score.forgetting for score in seeds) for seeds in concepts),
        ]

    def to_estimate(self, definitions: Sequence[MetricDefinition]) -> Estimate:
        estimates = [[score.to_estimate(definitions) for score in seeds] for seeds in self.by_concept.values()]
        pooled = pool_estimates(NET_SCORE, estimates)
        assert pooled is not None
        return Estimate(value=pooled.value and round(pooled.value, NET_SCORE.decimals), label=pooled.label)


def pool_net_scores(
    by_concept: Mapping[str, Sequence[RunRecord]],
    term_names: frozenset[str],
    *,
    is_base_model: bool = False,
    is_retain_model: bool = False,
) -> PooledNetScore | None:
    """Returns None unless each run measured all of `term_names`. A reference model needs one such run per concept."""
    scores = {}
    for concept, runs in by_concept.items():
        complete_runs = [run for run in runs if run.net_score and run.net_score_term_names == term_names]
        if not complete_runs or (len(complete_runs) < len(runs) and not (is_base_model or is_retain_model)):
            return None
        candidates = [complete_runs[0].base_net_score] if is_base_model else [run.net_score for run in complete_runs]
        scores[concept] = list(filter(None, [complete_runs[0].retain_net_score] if is_retain_model else candidates))
    return PooledNetScore(scores)
