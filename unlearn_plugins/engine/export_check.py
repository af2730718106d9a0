"""Chooses the questions that an export is asked, and decides whether its answers are the run's."""

import io
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image

from unlearn_plugins.core.export import MAX_CHECKED_TOKENS, ComparedAnswer, ExpectedAnswer
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question, Reply
from unlearn_plugins.engine.stored_images import StoredImages
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by, interleave_groups

SAMPLE_SIZE = 12
_SYNTHETIC_IMAGE_COUNT = 4
_SYNTHETIC_IMAGE_SIZE, _NOISE_SIDE = (640, 480), 4
_DEFAULT_PROMPT = "Describe this image."
# Rounding error has a long tail, so in reduced precision this fraction of the answers may exceed the logit tolerance.
_MAX_DIFFERENT_FRACTION = 0.25


def sample_stored_answers(evaluation: EvaluationDirectory, images: StoredImages) -> list[ExpectedAnswer]:
    """Round-robin over the groups and kinds of question, and prefers the answers that unlearning changed.

    Empty if no forget image is available, since the other images cannot show that the concept is forgotten.
    """
    records = _read_answer_records(evaluation)
    base_texts = {(row["image"], row["prompt"]): row["answer"] for row in records if row["model"] == "base"}

    def differs_from_base(record: dict[str, Any]) -> bool:
        return record["answer"] != base_texts.get((record["image"], record["prompt"]))

    unlearned = [record for record in records if record["model"] == "unlearned"]
    Random(0).shuffle(unlearned)
    unlearned.sort(key=lambda record: (record["group"] != "forget", not differs_from_base(record)))
    strata = group_by(unlearned, lambda record: (record["group"], record["kind"])).values()
    candidates = interleave_groups(strata)
    available = ((record, image) for record in candidates if (image := images.find_image(record, evaluation.results)))
    sample = list(islice(available, SAMPLE_SIZE))
    if not any(record["group"] == "forget" for record, _ in sample):
        return []
    return [
        ExpectedAnswer(
            Question(image, record["prompt"], MAX_CHECKED_TOKENS),
            Reply(record["answer"], record["truncated"]),
            differs_from_base(record),
        )
        for record, image in sample
    ]


def make_synthetic_questions(evaluation: EvaluationDirectory) -> list[Question]:
    """The run's prompts, about images of smooth noise."""
    prompts = dict.fromkeys(record["prompt"] for record in _read_answer_records(evaluation)) or [_DEFAULT_PROMPT]
    return [
        Question(
            ImageSource(Path(f"synthetic-{seed}.png"), content=partial(_encode_noise, seed)), prompt, MAX_CHECKED_TOKENS
        )
        for seed, prompt in zip(range(_SYNTHETIC_IMAGE_COUNT), cycle(prompts))
    ]


def validate_agreement(answers: Sequence[ComparedAnswer], *, is_full_precision: bool) -> None:
    """The answers that unlearning changed are also counted alone, so that the others cannot hide a lost update."""
    max_fraction = 0 if is_full_precision else _MAX_DIFFERENT_FRACTION
    changed = [answer for answer in answers if answer.expected.differs_from_base]
    for group in (answers, changed):
        different = [answer for answer in group if answer.agreement == "different"]
        if len(different) > max_fraction * len(group):
            question, reply = different[0].expected.question, different[0].expected.reply
            raise UnlearnError(
                f"The export does not behave like the run, so nothing was written: {describe_agreement(answers)}. "
                f"Asked {question.text!r} about {question.image and question.image.path}, the run answered "
                f"{reply.text!r}, and the export {different[0].text!r}. "
                f"{'' if is_full_precision else 'Try --dtype float32. '}--no-check exports it regardless."
            )


def describe_agreement(answers: Sequence[ComparedAnswer]) -> str:
    counts = Counter(answer.agreement for answer in answers)
    return (
        f"of {len(answers)} answers, {counts['identical']} identical, {counts['rounding']} within rounding error and "
        f"{counts['different']} different"
    )


def _read_answer_records(evaluation: EvaluationDirectory) -> list[dict[str, Any]]:
    """A plugin's task has records of its own format."""
    return evaluation.read_records() if evaluation.results.sample_type == "answers" else []


def _encode_noise(seed: int) -> bytes:
    noise = Image.frombytes("RGB", (_NOISE_SIDE, _NOISE_SIDE), Random(seed).randbytes(3 * _NOISE_SIDE**2))
    noise.resize(_SYNTHETIC_IMAGE_SIZE).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()
