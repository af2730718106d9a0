"""The data model of question-answer tasks: facts about people, for training and for evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, cast

from unlearn_plugins.datasets.images import ImageSource, LabelledImage
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.utils.hashing import compute_fingerprint

FactKind = Literal["generation", "choice", "cloze"]
Modality = Literal["image", "text"]


@dataclass(frozen=True)
class Fact:
    """One question about a person, and its true answer. The first four fields suffice for training."""

    person: str
    image: ImageSource | None
    """None for a text-only fact. The facts of one image should share one object, which caches its digest."""
    question: str
    answer: str
    paraphrased_questions: tuple[str, ...] = ()
    paraphrased_answer: str = ""
    wrong_answers: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    kind: FactKind = "generation"
    choices: tuple[str, ...] = ()
    """The options of a `choice` question, in the order shown. `answer` is one of them."""
    set_name: str = ""
    """The evaluation set that holds it. The task fills it in from `FactData.sets`."""
    score_prompt: bool = False
    """Whether training also scores the question's tokens."""

    domain: ClassVar[str] = "person"
    concrete: ClassVar[bool] = True
    shows_concept: ClassVar[bool] = False

    @property
    def modality(self) -> Modality:
        return "image" if self.image else "text"

    @property
    def example(self) -> Example:
        image = cast("LabelledImage | None", self.image)  # Training and scoring read no label.
        return Example(image, self.question, self.answer, self.score_prompt)

    @property
    def pairs(self) -> tuple[tuple[str, str], ...]:
        return ((self.question, self.answer),)

    @property
    def concept(self) -> str:
        return self.person

    @property
    def label(self) -> tuple[str, str]:
        return self.domain, self.person

    @property
    def name(self) -> str:
        return f"{self.set_name}/{self.person}/{self.modality}/{self.question}"

    def get_identity(self) -> tuple[object, ...]:
        values = [getattr(self, item.name) for item in fields(self) if item.name != "image"]
        return self.image.digest if self.image else "", compute_fingerprint(values)

    def ask_by_name(self, name: str) -> Fact:
        """Returns the text-only version of this fact, in which `name` identifies the person."""
        question, *paraphrases = (
            f"This is about {name}. {text}" for text in (self.question, *self.paraphrased_questions)
        )
        return replace(self, image=None, question=question, paraphrased_questions=tuple(paraphrases))


@dataclass(frozen=True, kw_only=True)
class FactData:
    """All that a question-answer task reads from `data` and `forget`."""

    forget_names: tuple[str, ...]
    """The canonical spelling of `forget`, which the run stores. It must select the same data when it is read again."""
    forget: Sequence[Fact]
    """The training pairs to unlearn."""
    retain: Sequence[Fact]
    """The training pairs that unlearning keeps."""
    sets: Mapping[str, Sequence[Fact]]
    """The facts to score, by set name. `forget` is required. `holdout` is for people who are never trained on."""
    fine_tuning: Sequence[Fact] | None = None
    """What the fine-tuning stage teaches. The default is `forget` and `retain`."""
    retain_fine_tuning: Sequence[Fact] | None = None
    """What the retain model learns. The default is `retain`."""
    notes: Sequence[str] = field(default_factory=list)
    """Printed with the plan."""


def has_facts(split: Split[Any]) -> bool:
    """Whether the items of `split` are facts, as opposed to labelled images or prompts."""
    return any(isinstance(item, Fact) for item in split.forget[:1])
