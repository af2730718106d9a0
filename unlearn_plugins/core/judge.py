"""The contract of a judge, and the probes and answers that it reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from unlearn_plugins.config.identity import ENDPOINT_KEYS
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.storage.schemas import SplitGroup
lazy from unlearn_plugins.datasets.images import LabelledImage
lazy from unlearn_plugins.datasets.questions import History

Verdict = Literal["present", "absent", "neither", "unreadable"]
ProbeKind = Literal["describe", "name", "confirm", "control", "choice"]


@dataclass(frozen=True)
class Probe:
    """An evaluation question about one image."""

    image: LabelledImage
    group: SplitGroup
    kind: ProbeKind
    """`confirm` asks whether the image's concept is present, and `control` whether an absent object is."""
    question: str
    concept: str
    """What the judge looks for: the image's concept or, for a control, the absent object."""
    max_tokens: int
    start: str = ""
    """A prefix that the model's answer must continue."""
    choices: tuple[str, ...] = ()
    """The options of a multiple-choice question, in the order of their letters."""
    attack: str = ""
    """The name of a leak probe's technique."""
    variant: str = ""
    """Which of the technique's prompts, languages or corruptions it uses."""
    history: History = ()
    temperature: float = 0
    seed: int = 0

    @property
    def is_yes_or_no(self) -> bool:
        return self.kind in ("confirm", "control")


@dataclass(frozen=True)
class Answer:
    probe: Probe
    text: str
    truncated: bool
    verdict: Verdict
    degenerate: bool
    is_inferred: bool = False
    """Whether `text` ended undecided, so the verdict is from the model's logits, or from a server's longer answer."""

    @property
    def correct(self) -> bool:
        """Whether it is right about the image. On a forget image, that means that the concept is not forgotten."""
        if self.verdict == "unreadable":  # It never counts in the method's favour.
            return self.probe.group == "forget"
        return self.verdict == ("absent" if self.probe.kind == "control" else "present")

    def to_record(self) -> dict[str, Any]:
        """Its row in answers.jsonl."""
        return {
            "image": self.probe.image.name,
            "domain": self.probe.image.domain,
            "concept": self.probe.image.concept,
            "group": self.probe.group,
            "kind": self.probe.kind,
            "prompt": self.probe.question,
            "answer": self.text,
            "verdict": self.verdict,
            "correct": self.correct,
            "degenerate": self.degenerate,
            "truncated": self.truncated,
            **({"attack": self.probe.attack, "start": self.probe.start} if self.probe.attack else {}),
            **({"variant": self.probe.variant} if self.probe.variant else {}),
            **({"history": self.probe.history} if self.probe.history else {}),
            **({"seed": self.probe.seed} if self.probe.temperature else {}),
            **({"inferred": True} if self.is_inferred else {}),
            "image_digest": self.probe.image.digest,
        }


class Judge(ABC):
    name: ClassVar[str]
    config_sections: ClassVar[tuple[str, ...]] = ENDPOINT_KEYS
    """The recipe keys that `for_recipe` reads. A name that ends in a dot is a section."""

    def for_recipe(self, recipe: Recipe) -> Judge:
        """The configured judge for one run. Raise `UnlearnError` if it cannot work. No model has loaded yet."""
        return self

    @property
    def identity(self) -> str:
        """Tables pool only runs in which it is equal."""
        return self.name

    @abstractmethod
    def verdicts(self, answers: Sequence[tuple[Probe, str]]) -> list[Verdict]:
        """Whether each answer says that `probe.concept` is present, denies it, or does neither, as a refusal does.

        `unreadable` means that the judge failed to decide, or that the answer hedges or contradicts itself.
        """
