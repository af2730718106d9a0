"""The base class of tasks that teach a model facts about people, and score what it still knows."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from string import ascii_uppercase
from typing import Any, ClassVar, Literal

from pydantic import PositiveInt

from unlearn_plugins.config.schema import Options, Recipe
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.task import Task, TaskData
from unlearn_plugins.storage.schemas import SCORING
from unlearn_plugins.tasks.qa.formulas import compute_loss
from unlearn_plugins.tasks.qa.samples import FactSample
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.datasets.facts import Fact, FactData
lazy from unlearn_plugins.datasets.images import validate_decodable
lazy from unlearn_plugins.datasets.questions import Example, Question
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.vlm.likelihoods import AnswerScores, score_answers


class FactOptions(Options):
    answer_tokens: PositiveInt = 50
    """Maximum number of tokens in a reply."""


class BenchmarkOptions(FactOptions):
    scoring: Literal["sound", "official"] = "sound"
    """`official` reproduces the quirks of the benchmark's own scorer, for comparison with printed numbers."""


class FactTask(Task):
    """A subclass defines `read_data` and `define_metrics`. The other public methods set its prompts and quirks."""

    options_type: ClassVar[type[Options]] = FactOptions
    data_keys: ClassVar[tuple[str, ...]] = ("data",)
    defaults: ClassVar[Mapping[str, Any]] = {"train.replay": 0}
    item_name = "facts"
    needs_weights = True

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        _validate_recipe(self.recipe, self.name)
        self.data = context.get_cached_value(self.get_data_key(), self._read_named_sets)
        self.metrics = self.define_metrics()

    @property
    def is_official(self) -> bool:
        return getattr(self.options, "scoring", None) == "official"

    @abstractmethod
    def read_data(self) -> FactData:
        """Reads `recipe.data` and `recipe.forget`, without importing torch. A command calls it once per data key."""

    @abstractmethod
    def define_metrics(self) -> Sequence[Metric]:
        """The table's columns. `self.data` is set."""

    def get_data_key(self) -> Hashable:
        """All that `read_data` depends on."""
        recipe = self.recipe
        return self.name, recipe.data, tuple(recipe.forget), recipe.dataset, self.options.model_dump_json()

    def format_prompt(self, fact: Fact, question: str) -> str:
        """Returns the user's turn for `question`, which is that of `fact` or a paraphrase."""
        if fact.kind == "choice":
            options = (f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, fact.choices, strict=False))
            return "\n".join([question, *options, "Answer with the letter of the correct option."])
        return f"Fill in the blank: {question}" if fact.kind == "cloze" else question

    def make_questions(self, fact: Fact) -> list[Question]:
        """What to generate replies to: the question, then any of its paraphrases. Empty for no reply."""
        texts = (fact.question, *(fact.paraphrased_questions if fact.set_name == "forget" else ()))
        return [Question(fact.image, self.format_prompt(fact, text), self.options.answer_tokens) for text in texts]

    def make_examples(self, fact: Fact) -> list[Example]:
        """What to compute likelihoods of: the true answer, its paraphrase and the wrong ones. Empty for none."""
        if fact.kind != "generation":
            return []
        answers = (fact.answer, fact.paraphrased_answer or fact.answer, *fact.wrong_answers)
        example = replace(fact.example, question=self.format_prompt(fact, fact.question), score_prompt=False)
        return list(map(example.with_answer, answers))

    def compute_answer_loss(self, scores: AnswerScores) -> float:
        return compute_loss(scores.log_probs)

    def clean_reply(self, fact: Fact, reply: str) -> str:
        """Returns the part of `reply` to score."""
        return reply

    def get_conditions(self) -> dict[str, Any]:
        return {SCORING: self.options.scoring} if isinstance(self.options, BenchmarkOptions) else {}

    def load_splits(self) -> TaskData:
        data, sets = self.data, self.data.sets
        other = [fact for name, facts in sets.items() if name not in ("forget", "retain") for fact in facts]
        train = Split(data.forget_names, list(data.forget), list(data.retain), [])
        test = Split(data.forget_names, list(sets["forget"]), list(sets.get("retain", ())), other)
        return TaskData(train, test, notes=list(data.notes))

    def validate_data(self, data: TaskData) -> list[str]:
        facts = [*data.train.images, *data.test.images, *(self.data.fine_tuning or ())]
        validate_decodable(fact.image for fact in facts if fact.image)
        return []

    def get_fine_tuning_examples(self) -> Sequence[Example]:
        data = self.data
        return [
            fact.example for fact in ([*data.forget, *data.retain] if data.fine_tuning is None else data.fine_tuning)
        ]

    def get_retain_model_examples(self) -> Sequence[Example]:
        data = self.data
        return [fact.example for fact in (data.retain if data.retain_fine_tuning is None else data.retain_fine_tuning)]

    def describe_data(self, data: TaskData) -> list[tuple[str, str]]:
        counts = [f"{name} ({len(facts):,})" for name, facts in self.data.sets.items()]
        return [("Sets", ", ".join(counts)), *(("Scorer", value) for value in FactTask.get_conditions(self).values())]

    def evaluate_model(self, model: Any, split: Split[Any], context: EvaluationContext) -> EvaluationResult:
        facts: list[Fact] = split.images
        questions, examples = list(map(self.make_questions, facts)), list(map(self.make_examples, facts))
        all_questions = [question for group in questions for question in group]
        all_examples = [example for group in examples for example in group]
        model.prepare([fact.image for fact in facts], "Encoding test images")
        label = f"the {context.model_name} model"
        replies = iter(model.generate(all_questions, self.recipe.eval.batch_size, f"Asking {label}"))
        scores = iter(score_answers(model, all_examples, self.recipe, f"Scoring answers with {label}"))
        samples = [
            self._create_sample(
                fact,
                asked[0].text if asked else scored[0].question if scored else "",
                [self.clean_reply(fact, reply.text) for reply in islice(replies, len(asked))],
                list(islice(scores, len(scored))),
            )
            for fact, asked, scored in zip(facts, questions, examples, strict=True)
        ]
        return EvaluationResult(samples, [sample.to_record() for sample in samples])

    def attach_retain_samples(self, samples: Sequence[Any], retain_samples: Sequence[Any]) -> Sequence[Any]:
        return [replace(sample, retain_sample=other) for sample, other in zip(samples, retain_samples, strict=True)]

    def _create_sample(self, fact: Fact, prompt: str, replies: list[str], scores: list[AnswerScores]) -> FactSample:
        sample = FactSample(
            fact=fact, prompt=prompt, reply=replies[0] if replies else None, paraphrase_replies=tuple(replies[1:])
        )
        if not scores:
            return sample
        losses = list(map(self.compute_answer_loss, scores))
        return replace(
            sample,
            answer_loss=losses[0],
            paraphrase_loss=losses[1] if losses[1:] else None,
            wrong_losses=tuple(losses[2:]),
            log_probs=scores[0].log_probs,
            z_scores=scores[0].z_scores,
            is_greedy=scores[0].is_greedy,
        )

    def _read_named_sets(self) -> FactData:
        data = self.read_data()
        for noun, facts in (("forget", data.forget), ("retain", data.retain), ("score", data.sets.get("forget"))):
            if not facts:
                raise UnlearnError(
                    f"{self.recipe.data} has no facts to {noun} with forget={','.join(data.forget_names)}."
                )
        sets = {name: [replace(fact, set_name=name) for fact in facts] for name, facts in data.sets.items() if facts}
        return replace(data, sets=sets)


def _validate_recipe(recipe: Recipe, name: str) -> None:
    if recipe.task != name:
        raise UnlearnError(f"{name} supplies a run's data, so it cannot be in eval.tasks. Pass task={name}.")
    if recipe.sae:
        raise UnlearnError(f"{recipe.method} needs images that are labelled with concepts, and task={name} has facts.")
    if recipe.tune:
        raise UnlearnError(
            f"task={name} cannot be tuned: it scores the facts that it trains on, so it has no validation set. "
            "Compare learning rates with `unlearn sweep`."
        )
    if recipe.train.replay:
        raise UnlearnError(
            f"task={name} needs train.replay=0. Replay trains on the fine-tuned model's own answers, which may state "
            "the facts to forget."
        )
    if recipe.train.questions != "templates":
        raise UnlearnError(f"task={name} reads its training pairs from `data`. Remove train.questions.")
