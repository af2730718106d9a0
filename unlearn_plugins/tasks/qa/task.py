"""`task=qa`: a user's own question-answer pairs or, by default, the built-in invented people."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from unlearn_plugins.config.schema import PEOPLE_DATA
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import PUBLIC_FORGET
from unlearn_plugins.tasks.qa.base import FactOptions, FactTask
lazy from unlearn_plugins.datasets.fact_files import read_fact_data
lazy from unlearn_plugins.datasets.facts import Fact, FactData, Modality
lazy from unlearn_plugins.datasets.questions import Example, Question
lazy from unlearn_plugins.tasks.qa.columns import define_qa_metrics

_MIN_BYTES_PER_TOKEN = 2


class QaOptions(FactOptions):
    min_k: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The fraction of an answer's tokens that Min-K and Min-K++ average."""
    fit_long_answers: bool = True
    """Whether a fact whose true answer may not fit in `answer_tokens` gets a multiple of that limit."""


class Qa(FactTask):
    """Teaches the model your own question-answer pairs, and scores what it still knows after unlearning."""

    name = "qa"
    options_type = QaOptions
    data_keys = ("data", "dataset.config", "columns.")
    defaults: ClassVar[Mapping[str, Any]] = {
        **FactTask.defaults,
        "data": PEOPLE_DATA,
        "forget": ["forget"],
        "fine_tune.learning_rate": 1e-3,
        "fine_tune.scheduler": "linear",
        "fine_tune.warmup": 0.05,
        "fine_tune.epochs": 10,
        "fine_tune.batch_size": 8,
    }

    def read_data(self) -> FactData:
        return read_fact_data(self.recipe)

    def get_data_key(self) -> Hashable:
        return super().get_data_key(), self.recipe.columns, self.recipe.cache.directory

    def define_metrics(self) -> Sequence[Metric]:
        data = self.data
        training_sets = {"forget": data.forget, "retain": data.retain}
        untrained: list[tuple[str, Modality]] = [
            (name, "text") for name, facts in training_sets.items() if all(fact.image for fact in facts)
        ]
        facts = [fact for facts in data.sets.values() for fact in facts]
        return define_qa_metrics(facts, self.options.min_k, untrained)

    def get_metadata(self) -> dict[str, Any]:
        """`forget` may list people, whose names are among the facts to forget."""
        return {PUBLIC_FORGET: f"{len(self.data.forget):,} question-answer pairs"}

    def make_questions(self, fact: Fact) -> list[Question]:
        questions = super().make_questions(fact)
        if not self.options.fit_long_answers:
            return questions
        factor = math.ceil(len(fact.answer.encode()) / _MIN_BYTES_PER_TOKEN / self.options.answer_tokens)
        return [replace(question, max_tokens=factor * question.max_tokens) for question in questions]

    def make_examples(self, fact: Fact) -> list[Example]:
        """The membership attacks read only a holdout fact's true answer."""
        return super().make_examples(fact)[: 1 if fact.set_name == "holdout" else None]
