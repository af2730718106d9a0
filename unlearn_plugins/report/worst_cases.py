"""Pools the worst cases of a row's runs."""

from collections.abc import Mapping, Sequence

from unlearn_plugins.core.worst_case import WORST_CASE, estimate_worst_cases
from unlearn_plugins.report.pooling import pool_estimates
from unlearn_plugins.report.runs import RunRecord
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.utils.grouping import group_by


def get_coverage(run: RunRecord) -> frozenset[tuple[str, str]]:
    """The terms that `run` measured, and those that are valid. Worst cases are comparable only if these are equal."""
    if run.worst_case is None:
        return frozenset()
    names = {"measured": run.worst_case.measured_names, "valid": run.worst_case.valid_names}
    return frozenset((status, name) for status in names for name in names[status])


def pool_worst_cases(runs: Sequence[RunRecord]) -> Estimate | None:
    """Each run's maximum is taken before pooling, since the best attack may differ between concepts."""
    by_concept = group_by(runs, lambda run: run.concept).values()
    return pool_estimates(
        WORST_CASE, [[run.worst_case.estimate if run.worst_case else None for run in seeds] for seeds in by_concept]
    )


def pool_base_worst_cases(by_concept: Mapping[str, Sequence[RunRecord]]) -> Estimate | None:
    """For each concept, the base model's scores are those of the run with the most attacks."""
    selected_runs = (max(runs, key=lambda run: len(get_coverage(run))) for runs in by_concept.values())
    pairs = (estimate_worst_cases(run.results) for run in selected_runs)
    return pool_estimates(WORST_CASE, [[pair[0] if pair else None] for pair in pairs])
