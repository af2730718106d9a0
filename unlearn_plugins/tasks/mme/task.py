"""MME as an additional task, scored relative to the base model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.tasks.yes_no_benchmark import YesNoBenchmark
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.tasks.mme.loading import CATEGORIES, compute_mme_fingerprint, read_mme
lazy from unlearn_plugins.tasks.mme.scoring import compute_mme_scores, compute_relative_score, generate_mme_records


class _RelativeScore(Metric):
    def compute_estimate(self, samples: Sequence[Any], base_samples: Sequence[Any]) -> Estimate:
        return Estimate(**compute_relative_score(list(samples), list(base_samples)))


_METRIC = _RelativeScore(
    "mme",
    list,
    continuous=True,
    direction="higher",
    role="utility",
    bounds=(0, None),
    heading="MME",
    description="percentage of the base model's MME score",
    decimals=1,
)


class Mme(YesNoBenchmark):
    """The MME benchmark of yes/no questions about images, as a measure of general utility."""

    name = "mme"
    metrics = (_METRIC,)
    is_always_listed = True

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        self._images = self.read_source(read_mme)
        category_count = len({image.category for image in self._images})
        if category_count < len(CATEGORIES):  # A subset's score is not comparable with the full benchmark's.
            self.metrics = (replace(_METRIC, heading=f"MME ({category_count} of {len(CATEGORIES)})"),)

    def get_conditions(self) -> dict[str, Any]:
        return {"MME data": compute_mme_fingerprint(self._images)}

    def evaluate_model(self, model: Any, split: Split, context: EvaluationContext) -> EvaluationResult:
        records = generate_mme_records(model, self._images, self.recipe.eval.batch_size)
        return EvaluationResult(records, records, details=compute_mme_scores(records))
