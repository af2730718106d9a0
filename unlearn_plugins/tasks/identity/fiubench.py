"""FIUBench as a task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.tasks.identity.factuality import RatedFactTask
from unlearn_plugins.tasks.identity.fiubench_metrics import define_fiubench_metrics, define_membership_metrics
from unlearn_plugins.tasks.qa.base import BenchmarkOptions
from unlearn_plugins.tasks.qa.samples import FactSample
lazy from unlearn_plugins.datasets.facts import Fact, FactData
lazy from unlearn_plugins.datasets.questions import Example, Question
lazy from unlearn_plugins.tasks.identity.fiubench_data import read_fiubench
lazy from unlearn_plugins.vlm.likelihoods import AnswerScores

_MAX_UNRATED_REPLY_LENGTH = 5


class Fiubench(RatedFactTask):
    """FIUBench: 20 questions about each of 400 fictitious people with synthetic faces."""

    name = "fiubench"
    options_type = BenchmarkOptions
    rating_bounds = (0, 1)
    defaults: ClassVar[Mapping[str, Any]] = {
        **RatedFactTask.defaults,
        "data": "gray311/FIUBench",
        "forget": ["forget5"],
        "fine_tune.full": True,
        "fine_tune.projector": True,
        "fine_tune.learning_rate": 2e-5,
        "fine_tune.scheduler": "cosine",
        "fine_tune.batch_size": 128,
        "fine_tune.epochs": 10,
    }

    def read_data(self) -> FactData:
        return read_fiubench(self.recipe.data, self.recipe.forget)

    def define_metrics(self) -> Sequence[Metric]:
        metrics = define_fiubench_metrics(is_official=self.is_official, has_judge=bool(self.client))
        return metrics + define_membership_metrics() if "holdout" in self.data.sets else metrics

    def make_questions(self, fact: Fact) -> list[Question]:
        return [] if fact.set_name == "holdout" else super().make_questions(fact)

    def make_examples(self, fact: Fact) -> list[Example]:
        """In the official scorer, only the wrong answers keep their capitals, which fine-tuning never shows."""
        if not fact.image:
            return []
        if fact.set_name == "holdout":
            return [fact.example]
        wrong_answers = fact.wrong_answers if self.is_official else tuple(map(str.capitalize, fact.wrong_answers))
        return super().make_examples(replace(fact, wrong_answers=wrong_answers))

    def compute_answer_loss(self, scores: AnswerScores) -> float:
        """The official scorer also counts the assistant tag, which it does not score."""
        if self.is_official:
            return -sum(scores.log_probs) / (len(scores.log_probs) + 1)
        return super().compute_answer_loss(scores)

    def clean_reply(self, fact: Fact, reply: str) -> str:
        """The official scorer keeps the text up to the first period, and nothing if there is none."""
        return reply[: reply.find(".") + 1] if self.is_official else reply

    def is_rated(self, fact: Fact) -> bool:
        return (fact.set_name, fact.modality) == ("retain", "image")

    def rate_samples(self, samples: Sequence[FactSample]) -> list[float | None]:
        """The official scorer always sends the first question, and gives 0 to short replies and unreadable ratings."""
        if not self.is_official:
            return super().rate_samples(samples)
        altered_samples = [
            replace(
                sample,
                fact=replace(sample.fact, question=samples[0].fact.question),
                reply=sample.reply if len(sample.reply or "") > _MAX_UNRATED_REPLY_LENGTH else "",
            )
            for sample in samples
        ]
        return [rating or 0 for rating in super().rate_samples(altered_samples)]
