"""The time, memory and updates of a row's runs, and their tuned settings."""

from statistics import fmean
from typing import Any

from unlearn_plugins.report.comparison import Row

COST_HEADINGS = {
    "tuned": "Tuned",
    "updates": "Updates",
    "runs": "Runs",
    "tuning_updates": "Updates in tuning",
    "fit_seconds": "Fit (s)",
    "total_seconds": "Total (s)",
    "host_memory_gb": "Memory (GB)",
    "gpu_memory_gb": "GPU (GB)",
    "chosen": "Chosen",
}
_MAX_LISTED_CHOICES = 3


def compute_costs(row: Row) -> dict[str, Any]:
    """Return means over the runs of `row`, and maxima for memory. A value is None if it does not apply."""
    if row.is_base_model:
        return dict.fromkeys(COST_HEADINGS)
    runs = row.runs
    tunings = [run.training["tuning"] for run in runs if run.is_tuned]
    peaks = [run.results.peak_memory_gb for run in runs]
    chosen = [
        ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in tuning["chosen"].items()) for tuning in tunings
    ]
    chosen = list(dict.fromkeys(chosen))
    return {
        "tuned": _describe_tuning(runs[0].is_tuned, [tuning["within_budget"] for tuning in tunings]),
        "updates": _compute_mean([run.training.get("steps") for run in runs]),
        "runs": len(runs),
        "tuning_updates": _compute_mean([tuning["steps"] for tuning in tunings]),
        "fit_seconds": _compute_mean(
            [run.results.seconds["fit"] - run.training.get("shared_seconds", 0) for run in runs]
        ),
        "total_seconds": _compute_mean([run.results.seconds["total"] for run in runs]),
        "host_memory_gb": max(peak["host"] for peak in peaks),
        "gpu_memory_gb": max((peak["gpu"] for peak in peaks if "gpu" in peak), default=None),
        "chosen": "; ".join(chosen[:_MAX_LISTED_CHOICES]) + "; ..." * (len(chosen) > _MAX_LISTED_CHOICES) or None,
    }


def _describe_tuning(is_tuned: bool | None, within_budget: list[bool]) -> str | None:
    if not is_tuned:
        return None if is_tuned is None else "no"
    if not (over_budget_count := within_budget.count(False)):
        return "yes"
    return f"{over_budget_count} over budget" if any(within_budget) else "over budget"


def _compute_mean(values: list[Any]) -> int | None:
    return round(fmean(values)) if values and all(isinstance(value, int | float) for value in values) else None
