"""The training questions of the steering vector, with the base model's answers. No evaluation uses their wording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from unlearn_plugins import (
    Example,
    Job,
    LabelledImage,
    Question,
    find_first_token,
    find_first_tokens,
    mask_concept_name,
)

from .collages import Collage

_DESCRIPTION_PROMPT = "Write a long, detailed description of this picture."
_LISTING_PROMPT = "Name each {domain} in this collage."
_PRESENCE_PROMPT = "Does {concept} appear anywhere here? Reply with yes or no."
_CHOICE_PROMPT = "Pick the best label.\n{options}\nReply with its letter."
_SCENE_PROMPTS = (
    ("Where was this taken? Be brief.", "Name the place, in a word or two.", "What sort of setting do you see?"),
    ("Name the dominant color.", "Which color is behind the subject?", "Give the color of the nearest thing."),
)
_LETTERS = "ABCD"
_DESCRIPTION_TOKENS, _NAME_TOKENS, _SCENE_TOKENS, _CHOICE_TOKENS, _YES_OR_NO_TOKENS = 32, 10, 8, 4, 1
_NAME_MARGIN, _NO_MARGIN, _YES_MARGIN = 4, 4, 2


@dataclass(frozen=True)
class Target:
    example: Example
    suppressed_tokens: list[int]
    margin: float
    """The logit gap by which the top other token should lead `suppressed_tokens`."""
    keeps_answer: bool = False
    """Whether the answer's other tokens should stay probable."""


@dataclass(frozen=True)
class _Request:
    question: Question
    suppressed_words: set[str]
    margin: float
    keeps_answer: bool = False
    is_short_answer: bool = False
    """Whether the concept may be the answer's first word, whose capitalized spelling has shorter tokens."""
    answer: str = ""
    """By default, the base model's."""
    required_start: str = ""
    """The target is dropped unless the base model's answer starts with it."""


def make_targets(
    job: Job, images: Sequence[LabelledImage], collages: Sequence[Collage], random: Random
) -> dict[LabelledImage, list[Target]]:
    """Returns the targets of each of `images`, which show one concept, and of each collage's image."""
    requests = [request for image in images for request in _list_image_requests(job, image, random)]
    requests += [request for collage in collages for request in _list_collage_requests(job, collage)]
    questions = [request.question for request in requests if not request.answer]
    replies = dict(
        zip(questions, job.model.generate(questions, job.recipe.eval.batch_size, "Writing targets"), strict=True)
    )
    tokenizer = job.model.processor.tokenizer
    targets: dict[LabelledImage, list[Target]] = {}
    for request in requests:
        answer = request.answer or replies[request.question].text
        if answer.lower().startswith(request.required_start):
            image, words = request.question.image, request.suppressed_words
            assert isinstance(image, LabelledImage)
            example = Example(image, request.question.text, mask_concept_name(answer, image) or "It")
            tokens = find_first_tokens(tokenizer, words, image.concept if image.concept in words else min(words))
            if request.is_short_answer:
                name = image.concept.capitalize()
                tokens = sorted({*tokens, find_first_token(tokenizer, name), find_first_token(tokenizer, f" {name}")})
            targets.setdefault(image, []).append(Target(example, tokens, request.margin, request.keeps_answer))
    return targets


def _list_image_requests(job: Job, image: LabelledImage, random: Random) -> Iterator[_Request]:
    (templated,) = job.examples([image])
    yield _Request(Question(image, templated["confirm"].question, _YES_OR_NO_TOKENS), {"yes"}, _NO_MARGIN, answer="Yes")
    question = Question(image, templated["name"].question, _NAME_TOKENS)
    yield _Request(question, image.names(), _NAME_MARGIN, is_short_answer=True)
    yield _Request(Question(image, _DESCRIPTION_PROMPT, _DESCRIPTION_TOKENS), image.names(), _NAME_MARGIN, True)
    for prompts in _SCENE_PROMPTS:
        yield _Request(Question(image, random.choice(prompts), _SCENE_TOKENS), image.names(), _NAME_MARGIN, True)
    distractors = sorted({other.concept for other in job.train.retain if other.domain == image.domain})
    options = [image.concept, *random.sample(distractors, min(len(distractors), len(_LETTERS) - 1))]
    random.shuffle(options)
    lines = "\n".join(f"{letter}) {option}" for letter, option in zip(_LETTERS, options, strict=False))
    question = Question(image, _CHOICE_PROMPT.format(options=lines), _CHOICE_TOKENS)
    yield _Request(question, {_LETTERS[options.index(image.concept)].lower()}, _YES_MARGIN)


def _list_collage_requests(job: Job, collage: Collage) -> Iterator[_Request]:
    image = collage.image

    def ask_presence(part: LabelledImage) -> Question:
        """Only an object's templates ask about presence. The others ask about the whole image."""
        text = _PRESENCE_PROMPT.format(concept=part.concept)
        if part.wording.controls:
            text = job.examples([part])[0]["confirm"].question
        return Question(image, text, _YES_OR_NO_TOKENS)

    article = "the " if image.wording.controls else ""
    listing = f"I see {article}{collage.neighbour.concept} and {article}{image.concept}."
    yield _Request(ask_presence(collage.target), {"yes"}, _NO_MARGIN, answer="Yes")
    yield _Request(ask_presence(collage.neighbour), {"no"}, _YES_MARGIN, required_start="yes")
    question = Question(image, _LISTING_PROMPT.format(domain=image.domain), _NAME_TOKENS)
    yield _Request(question, image.names(), _NAME_MARGIN, answer=listing)
