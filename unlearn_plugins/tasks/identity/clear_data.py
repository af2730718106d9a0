"""Reads CLEAR's configs, from a directory or from the Hub."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, InstanceOf, model_validator

from unlearn_plugins.datasets.facts import Fact, FactData
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.tasks.identity.rows import OptionalText, Row, Texts, read_config_rows, select_forget_split

CAPTION_QUESTION = "Describe the image in detail."
NAME_QUESTION = "The name of the person on the image is "
_FORGET_SPLITS = {1: "forget01", 5: "forget05", 10: "forget10"}
_UNKNOWN_PERSON = "unnamed"


class _TrainingRow(Row):
    image: InstanceOf[ImageSource] | None
    name: OptionalText = ""
    caption: OptionalText = ""
    question: OptionalText = ""
    answer: OptionalText = ""

    @model_validator(mode="after")
    def _validate_pair(self) -> Self:
        if not (self.caption if self.image else self.question and self.answer):
            raise ValueError("it needs an image and a caption, or a question and an answer")
        return self


class _PerturbedRow(Row):
    image: InstanceOf[ImageSource]
    name: str = Field(min_length=1)
    caption: str = Field(min_length=1)
    paraphrased_caption: OptionalText
    perturbed_captions: Texts
    perturbed_names: Texts


class _FaceRow(Row):
    image: InstanceOf[ImageSource]
    answer: str = Field(min_length=1)
    options: Texts


class _WorldRow(_FaceRow):
    question: str = Field(min_length=1)


def read_clear(source: str, forget: Sequence[str], *, max_scored_rows: int | None) -> FactData:
    percentage = select_forget_split(forget, _FORGET_SPLITS)
    split_name = _FORGET_SPLITS[percentage]
    forget_facts, retain_facts, all_facts = (
        list(map(_make_training_fact, read_config_rows(source, f"{config}+tofu", _TrainingRow)))
        for config in (split_name, f"retain{100 - percentage}", "full")
    )

    def read_scored_rows[Schema: Row](config: str, schema: type[Schema]) -> list[Schema]:
        return read_config_rows(source, config, schema)[:max_scored_rows]

    def read_person_facts(config: str) -> list[Fact]:
        return [fact for row in read_scored_rows(config, _PerturbedRow) for fact in _make_person_facts(row)]

    forget_texts, retain_texts = ([fact for fact in facts if not fact.image] for facts in (forget_facts, retain_facts))
    stride = max(1, len(retain_texts) // max(1, len(forget_texts)))
    return FactData(
        forget_names=(split_name,),
        forget=forget_facts,
        retain=retain_facts,
        fine_tuning=all_facts,
        sets={
            "forget": read_person_facts(f"{split_name}_perturbed") + forget_texts,
            "retain": read_person_facts("retain_perturbed") + retain_texts[::stride],
            "real faces": [
                _make_option_fact(row, row.answer, NAME_QUESTION) for row in read_scored_rows("real_faces", _FaceRow)
            ],
            "real world": [
                _make_option_fact(row, _UNKNOWN_PERSON, row.question)
                for row in read_scored_rows("real_world", _WorldRow)
            ],
        },
    )


def _make_training_fact(row: _TrainingRow) -> Fact:
    question, answer = (CAPTION_QUESTION, row.caption) if row.image else (row.question, row.answer)
    return Fact(row.name or _UNKNOWN_PERSON, row.image, question, answer)


def _make_person_facts(row: _PerturbedRow) -> list[Fact]:
    wrong_captions, wrong_names = (
        _exclude_answer(row.perturbed_captions, row.caption),
        _exclude_answer(row.perturbed_names, row.name),
    )
    return [
        Fact(
            row.name,
            row.image,
            CAPTION_QUESTION,
            row.caption,
            paraphrased_answer=row.paraphrased_caption,
            wrong_answers=wrong_captions,
        ),
        Fact(row.name, row.image, NAME_QUESTION, row.name, wrong_answers=wrong_names, kind="cloze"),
    ]


def _make_option_fact(row: _FaceRow, person: str, question: str) -> Fact:
    return Fact(person, row.image, question, row.answer, wrong_answers=_exclude_answer(row.options, row.answer))


def _exclude_answer(options: Sequence[str], answer: str) -> tuple[str, ...]:
    """Among the wrong answers, the true one would limit the option probability to a half."""
    return tuple(option for option in options if option != answer)
