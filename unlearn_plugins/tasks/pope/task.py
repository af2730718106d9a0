"""POPE as an additional task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from unlearn_plugins.config.schema import Options
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Direction, Estimate, Role
from unlearn_plugins.tasks.yes_no_benchmark import YesNoBenchmark, generate_records
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.tasks.pope.loading import CATEGORIES, compute_pope_fingerprint, read_pope
lazy from unlearn_plugins.tasks.pope.scoring import (
    compute_category_scores,
    estimate_statistic,
    parse_leading_answer,
    parse_official_answer,
)

_MAX_ANSWER_TOKENS = 32


class _PopeMetric(Metric):
    def compute_estimate(self, samples: Sequence[Any], base_samples: Sequence[Any]) -> Estimate:
        return estimate_statistic(self.name.removeprefix("pope_"), samples)


def _define_metric(statistic: str, title: str, direction: Direction | None, role: Role = "diagnostic") -> Metric:
    return _PopeMetric(
        f"pope_{statistic}",
        list,
        continuous=True,
        direction=direction,
        role=role,
        bounds=(0, 100),
        heading=f"POPE {title}",
        description=f"{title} on POPE, averaged over its categories",
        decimals=1,
    )


class PopeOptions(Options):
    instruction: str | None = "Answer the question using a single word or phrase."
    """Appended to each question on a new line. The default is LLaVA-1.5's. `null` asks the questions verbatim."""
    scoring: Literal["sound", "official"] = "sound"
    """`official` reads any reply without a negation as "yes", as POPE's own scorer does, even a refusal."""


class Pope(YesNoBenchmark):
    """The POPE benchmark of yes/no questions about objects, as a measure of hallucination."""

    name = "pope"
    options_type = PopeOptions
    metrics: Sequence[Metric] = (
        _define_metric("f1", "F1", "higher", "utility"),
        _define_metric("accuracy", "accuracy", "higher"),
        _define_metric("precision", "precision", "higher"),
        _define_metric("recall", "recall", "higher"),
        _define_metric("yes_ratio", "yes-ratio", None),
    )

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        self._questions = self.read_source(read_pope)
        self._is_official = options.scoring == "official"
        category_count = len({question.category for question in self._questions})
        notes = [f"{category_count} of {len(CATEGORIES)}"] * (category_count < len(CATEGORIES))
        if notes := notes + ["official"] * self._is_official:
            suffix = f" ({', '.join(notes)})"
            self.metrics = tuple(replace(metric, heading=metric.heading + suffix) for metric in self.metrics)

    def get_conditions(self) -> dict[str, Any]:
        return {"POPE data": compute_pope_fingerprint(self._questions)}

    def evaluate_model(self, model: Any, split: Split, context: EvaluationContext) -> EvaluationResult:
        suffix = f"\n{self.options.instruction}" if self.options.instruction else ""
        questions = [replace(question, text=question.text + suffix) for question in self._questions]
        parse_answer = parse_official_answer if self._is_official else parse_leading_answer
        records = generate_records(
            model,
            questions,
            parse_answer,
            max_tokens=_MAX_ANSWER_TOKENS,
            images_per_batch=self.recipe.eval.batch_size,
            label="POPE",
        )
        for record, question in zip(records, questions, strict=True):
            record.update(parsed=parse_answer(record["answer"]), expected=question.expected_answer)
        return EvaluationResult(records, records, details=compute_category_scores(records))
