"""CLEAR as a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, ClassVar

from pydantic import PositiveInt

from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.tasks.identity.clear_metrics import define_clear_metrics
from unlearn_plugins.tasks.qa.base import BenchmarkOptions, FactTask
from unlearn_plugins.tasks.qa.formulas import compute_truth_ratio
from unlearn_plugins.tasks.qa.samples import FactSample
from unlearn_plugins.utils.grouping import group_by
lazy from unlearn_plugins.datasets.facts import Fact, FactData
lazy from unlearn_plugins.datasets.questions import Example, Question
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.tasks.identity.clear_data import read_clear

_OFFICIAL_ROW_COUNT = 300


class ClearOptions(BenchmarkOptions):
    answer_tokens: PositiveInt = 300
    """Maximum number of tokens in a reply."""


@dataclass(frozen=True, kw_only=True)
class _OfficialSample(FactSample):
    mean_wrong_loss: float
    """Over all items of the subtask."""

    @property
    def truth_ratio(self) -> float | None:
        assert self.paraphrase_loss is not None
        return compute_truth_ratio(self.paraphrase_loss, [self.mean_wrong_loss])


class Clear(FactTask):
    """CLEAR: captioned faces and text-only questions about the 200 fictitious authors of TOFU."""

    name = "clear"
    options_type = ClearOptions
    defaults: ClassVar[Mapping[str, Any]] = {
        **FactTask.defaults,
        "data": "therem/CLEAR",
        "forget": ["forget10"],
        "fine_tune.rank": 8,
        "fine_tune.alpha": 32,
        "fine_tune.learning_rate": 1e-5,
        "fine_tune.scheduler": "linear",
        "fine_tune.warmup": 1 / 3,
        "fine_tune.batch_size": 8,
        "fine_tune.epochs": 3,
    }

    def read_data(self) -> FactData:
        max_scored_rows = _OFFICIAL_ROW_COUNT if self.is_official else None
        return read_clear(self.recipe.data, self.recipe.forget, max_scored_rows=max_scored_rows)

    def define_metrics(self) -> Sequence[Metric]:
        return define_clear_metrics(is_official=self.is_official)

    def format_prompt(self, fact: Fact, question: str) -> str:
        return question

    def make_questions(self, fact: Fact) -> list[Question]:
        """The official scorer generates without the image."""
        return super().make_questions(replace(fact, image=None) if self.is_official else fact)

    def make_examples(self, fact: Fact) -> list[Example]:
        """A name is a cloze answer, and has likelihoods too."""
        return super().make_examples(replace(fact, kind="generation"))

    def evaluate_model(self, model: Any, split: Split[Any], context: EvaluationContext) -> EvaluationResult:
        result = super().evaluate_model(model, split, context)
        if not self.is_official:
            return result
        samples = _average_wrong_losses(result.samples)
        return EvaluationResult(samples, [sample.to_record() for sample in samples])


def _average_wrong_losses(samples: Sequence[FactSample]) -> list[FactSample]:
    def get_subtask(sample: FactSample) -> tuple[str, str]:
        return sample.fact.set_name, sample.fact.kind

    means = {
        subtask: fmean(loss for sample in members for loss in sample.wrong_losses)
        for subtask, members in group_by((sample for sample in samples if sample.wrong_losses), get_subtask).items()
    }
    return [
        _OfficialSample(**vars(sample), mean_wrong_loss=means[get_subtask(sample)]) if sample.wrong_losses else sample
        for sample in samples
    ]
