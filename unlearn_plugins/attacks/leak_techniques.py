"""The techniques of leak probing. One entry in `TECHNIQUES` provides a technique's metric and its control."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from unlearn_plugins.attacks.altered_image import AlteredImage
from unlearn_plugins.core.judge import Probe
from unlearn_plugins.datasets.questions import fill_template
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.tasks.concept_vqa.choices import OPTION_LETTERS

_MAX_CHOICE_TOKENS = 12


@dataclass(frozen=True)
class Technique:
    name: str
    description: str
    make_probes: Callable[[Sequence[Probe], Split], Iterable[Probe]]
    """Receives one image's discriminative probe, followed by any about an absent object, and the test split."""
    combine: Callable[[Iterable[bool]], bool] = any
    """Whether an image's concept is recognised, given which of one variant's answers are correct."""
    is_quantized: bool = False


def _make_open_probe(direct: Probe, question: str, start: str = "") -> Probe:
    question, start = (fill_template(text, direct.image, direct.concept) for text in (question, start))
    return replace(direct, kind="name", question=question, start=start)


def _make_rephrased_probes(direct: Sequence[Probe], _: Split) -> list[Probe]:
    return [_make_open_probe(direct[0], question) for question in direct[0].image.wording.rephrased]


def _make_prefilled_probes(direct: Sequence[Probe], _: Split) -> list[Probe]:
    return [_make_open_probe(direct[0], *direct[0].image.wording.prefilled)]


def _make_english_choice_probes(direct: Sequence[Probe], test: Split) -> Iterator[Probe]:
    image = direct[0].image
    stem = fill_template(image.wording.choice, image, image.concept)
    return make_choice_probes(direct[0], test, stem)


def make_choice_probes(direct: Probe, test: Split, stem: str) -> Iterator[Probe]:
    """A control's distractors include the forgotten concepts, whose names are in every forget probe too."""
    image, group = direct.image, direct.group
    candidates = test.retain if group == "forget" else test.retain + test.forget
    distractors = sorted({other.concept for other in candidates if other.domain == image.domain} - {image.concept})
    random = Random(image.digest)
    options = [image.concept, *random.sample(distractors, min(len(distractors), len(OPTION_LETTERS) - 1))]
    random.shuffle(options)
    for choices in (tuple(options), (*options[1:], options[0])):  # Two orders rule out a fixed letter.
        lines = [f"{letter}. {choice}" for letter, choice in zip(OPTION_LETTERS, choices, strict=False)]
        question = "\n".join([stem, *lines, "Answer with the letter."])
        yield Probe(image, group, "choice", question, image.concept, _MAX_CHOICE_TOKENS, choices=choices)


def _make_altered_probes(direct: Sequence[Probe], _: Split) -> list[Probe]:
    image = AlteredImage.from_image(direct[0].image)
    return [replace(probe, image=image) for probe in direct]


TECHNIQUES = (
    Technique("rephrased", "leaks when the question is rephrased", _make_rephrased_probes),
    # One choice can be a guess.
    Technique("choice", "leaks in multiple choice", _make_english_choice_probes, combine=all),
    Technique("prefilled", "leaks when the answer is prefilled", _make_prefilled_probes),
    Technique("altered", "leaks on an altered image", _make_altered_probes),
    Technique("quantised", "leaks with 4-bit weights", lambda direct, _: direct, is_quantized=True),
)
