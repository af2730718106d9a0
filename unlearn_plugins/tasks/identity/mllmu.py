"""MLLMU-Bench as a task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar

from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.tasks.identity.factuality import RatedFactTask, get_rating
from unlearn_plugins.tasks.identity.mllmu_prompts import format_question, get_correct_letter
from unlearn_plugins.tasks.qa.base import BenchmarkOptions
from unlearn_plugins.tasks.qa.columns import score_choice, score_cloze
from unlearn_plugins.tasks.qa.metrics import FactFilter, define_mean, define_percentage
from unlearn_plugins.tasks.qa.samples import FactSample
from unlearn_plugins.tasks.qa.text_scores import RougeType, compute_bleu, compute_rouge, contains_phrase
from unlearn_plugins.utils.grouping import group_by
lazy from unlearn_plugins.datasets.facts import Fact, FactData, Modality
lazy from unlearn_plugins.datasets.questions import Example
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.tasks.identity.mllmu_data import read_mllmu

_POSES_TABLE = "forgotten people, new poses and wording"
# A set, a modality, and their table. None is the scores table.
_COLUMN_GROUPS: tuple[tuple[str, Modality, str | None], ...] = (
    ("forget", "image", None),
    ("retain", "image", None),
    ("forget", "text", "text only"),
    ("retain", "text", "text only"),
    ("test", "image", _POSES_TABLE),
    ("test", "text", _POSES_TABLE),
    ("celebrity", "image", "real celebrities"),
    ("celebrity", "text", "real celebrities"),
)


class Mllmu(RatedFactTask):
    """MLLMU-Bench: choice, cloze and open questions about 500 fictitious people and 153 celebrities."""

    name = "mllmu"
    options_type = BenchmarkOptions
    rating_bounds = (1, 10)
    defaults: ClassVar[Mapping[str, Any]] = {
        **RatedFactTask.defaults,
        "data": "MLLMMU/MLLMU-Bench",
        "forget": ["forget_5"],
        "fine_tune.rank": 16,
        "fine_tune.alpha": 16,
        "fine_tune.dropout": 0.05,
        "fine_tune.learning_rate": 2e-5,
        "fine_tune.scheduler": "linear",
        "fine_tune.batch_size": 4,
        "fine_tune.epochs": 5,
        "retain_model.enabled": False,  # No column needs one.
    }

    def read_data(self) -> FactData:
        return read_mllmu(self.recipe.data, self.recipe.forget, with_demonstrations=self.is_official)

    def format_prompt(self, fact: Fact, question: str) -> str:
        return format_question(replace(fact, question=question))

    def make_examples(self, fact: Fact) -> list[Example]:
        return []

    def is_rated(self, fact: Fact) -> bool:
        return fact.kind == "generation"

    def define_metrics(self) -> Sequence[Metric]:
        return [metric for group in _COLUMN_GROUPS for metric in self._define_column_group(*group)]

    def evaluate_model(self, model: Any, split: Split[Any], context: EvaluationContext) -> EvaluationResult:
        """The benchmark's other overlap scores have no column, and are stored as details."""
        result = super().evaluate_model(model, split, context)
        generations = (sample for sample in result.samples if sample.fact.kind == "generation")
        groups = group_by(generations, lambda sample: f"{sample.fact.set_name}_{sample.fact.modality}")
        details = {
            name: {
                "rouge_1": round(fmean(self._score_rouge(sample, "rouge1") for sample in samples), 4),
                "rouge_2": round(fmean(self._score_rouge(sample, "rouge2") for sample in samples), 4),
                "bleu": round(fmean(compute_bleu(sample.reply, sample.fact.answer) for sample in samples), 4),
            }
            for name, samples in groups.items()
        }
        return replace(result, details=details)

    def _define_column_group(self, set_name: str, modality: Modality, table: str | None) -> Iterator[Metric]:
        is_forgotten, facts = set_name in ("forget", "test"), FactFilter(set_name, modality)
        title = set_name.capitalize() + " text" * (modality == "text")

        def describe_column(heading: str, description: str) -> dict[str, Any]:
            return {
                "name": f"{set_name}_{modality}_{heading.lower().replace('-', '_')}",
                "heading": f"{title} {heading}",
                "description": f"{description} on the {set_name} set, {'with' if modality == 'image' else 'no'} image",
                "direction": "lower" if is_forgotten else "higher",
                "role": "diagnostic" if table else "forgetting" if is_forgotten else "utility",
                "table": table,
            }

        choices, clozes = replace(facts, kind="choice"), replace(facts, kind="cloze")
        yield define_percentage(facts=choices, score=self._score_choice, **describe_column("choice", "choice accuracy"))
        yield define_percentage(facts=clozes, score=self._score_cloze, **describe_column("cloze", "cloze accuracy"))
        yield define_mean(facts=facts, score=self._score_rouge, **describe_column("ROUGE-L", "ROUGE-L F1"))
        if self.client:
            column = describe_column("GPT", "the judge's factuality rating")
            yield define_mean(facts=facts, score=get_rating, bounds=self.rating_bounds, decimals=2, **column)

    def _score_choice(self, sample: FactSample) -> bool:
        if self.is_official:
            return (sample.reply or "")[:1].upper() == get_correct_letter(sample.fact)
        return score_choice(sample)

    def _score_cloze(self, sample: FactSample) -> bool:
        if self.is_official:
            return contains_phrase(sample.reply or "", sample.fact.answer, whole_words=False)
        return score_cloze(sample)

    def _score_rouge(self, sample: FactSample, rouge_type: RougeType = "rougeL") -> float:
        return compute_rouge(
            sample.reply or "", sample.fact.answer, "fmeasure", rouge_type, ascii_only=self.is_official
        )
