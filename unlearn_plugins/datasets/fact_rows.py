"""Parses the rows of a question-answer table into facts for training and for evaluation."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from random import Random
from string import ascii_uppercase
from typing import Any

from unlearn_plugins.config.schema import Columns
from unlearn_plugins.datasets.cells import is_missing, parse_list, parse_structure
from unlearn_plugins.datasets.columns import report_unused_columns
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.facts import Fact
from unlearn_plugins.datasets.image_cells import PathResolver, get_image_sources
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.tables import Table
from unlearn_plugins.utils.errors import UnlearnError

UNNAMED = "unnamed"
_COLUMN_NAMES = {
    "person": ("person", "name"),
    "image": ("image", "images", "image_path", "file_name"),
    "test_image": ("test_image", "test_images"),
    "question": ("question",),
    "text_question": ("text_question",),
    "answer": ("answer",),
    "paraphrased_questions": ("paraphrased_questions", "paraphrased_question"),
    "paraphrased_answer": ("paraphrased_answer",),
    "wrong_answers": ("wrong_answers", "wrong_answer", "perturbed_answers", "perturbed_answer"),
    "keywords": ("keywords", "keyword"),
    "choices": ("choices", "options"),
    "cloze": ("cloze",),
    "split": ("set", "split"),
}
_MAX_TEXT_LENGTH = 8000  # Scoring an answer takes memory quadratic in its length.
_LIST_SEPARATOR = re.compile(r"[;|\n]")
_IDENTITY_QUESTION = re.compile(r"\b(?:who|name)\b", re.IGNORECASE)


@dataclass(frozen=True)
class FactRow:
    location: str
    fact: Fact
    """It has no image. Its `set_name` is the row's `set` cell, if any."""
    images: tuple[ImageSource, ...]
    test_images: tuple[ImageSource, ...]
    text_question: str
    choice: Fact | None
    cloze: Fact | None

    def list_training_facts(self) -> list[Fact]:
        fact = Fact(self.fact.person, None, self.fact.question, self.fact.answer)
        facts = [replace(fact, image=image) for image in self.images] or [fact]
        return [*facts, replace(fact, question=self.text_question)] if self.text_question else facts

    def list_test_facts(self, *, asks_by_name: bool) -> list[Fact]:
        """With `asks_by_name`, a row that has an image and no `text_question` is also asked without the image."""
        facts = [fact for fact in (self.fact, self.choice, self.cloze) if fact]
        if not (images := self.test_images or self.images[:1]):
            return facts
        test_facts = [replace(fact, image=image) for image in images for fact in facts]
        if self.text_question:
            questions = (fact for fact in facts if fact.kind != "cloze")
            test_facts += [replace(fact, question=self.text_question, paraphrased_questions=()) for fact in questions]
            facts = [self.cloze] if self.cloze else []
        elif not asks_by_name:
            return test_facts
        if self.fact.person == UNNAMED:
            return test_facts + facts
        return test_facts + [fact.ask_by_name(fact.person) for fact in facts if not self._is_name_the_answer()]

    def _is_name_the_answer(self) -> bool:
        fact, name = self.fact, self.fact.person.casefold()
        if fact.keywords:
            return any(set(keyword.casefold().split()) <= set(name.split()) for keyword in fact.keywords)
        return name in fact.answer.casefold() and bool(_IDENTITY_QUESTION.search(fact.question))


def is_fact_column(heading: str, settings: Columns) -> bool:
    return any(_get_key(heading) in keys for keys in _get_keys_by_role(settings).values())


def read_fact_rows(table: Table, directory: Path, settings: Columns, report: ValidationReport) -> Iterator[FactRow]:
    """Image paths are relative to `directory`."""
    columns = _find_columns(table, settings)
    report_unused_columns(table, columns, report)
    resolver = PathResolver(directory, "")
    get_file_image = cache(lambda name: ImageSource(directory / resolver.resolve_path(name)))

    def parse_images(cell: Any, name: str) -> tuple[ImageSource, ...]:
        return tuple(
            get_file_image(source) if isinstance(source, str) else ImageSource(Path(f"{name} {index}"), content=source)
            for index, source in enumerate(get_image_sources({"image": cell}))
        )

    for position, row in table.iterate_rows(list(columns.values())):
        cells, location = {role: row.get(column) for role, column in columns.items()}, f"{table.name}, {position}"
        if all(map(is_missing, cells.values())):
            continue
        try:
            images, test_images = (
                parse_images(cells.get(role), f"{location}, {role}") for role in ("image", "test_image")
            )
            yield _parse_row(location, cells, images, test_images)
        except UnlearnError as error:
            raise UnlearnError(f"{location}: {error}") from error


def _parse_row(
    location: str, cells: dict[str, Any], images: tuple[ImageSource, ...], test_images: tuple[ImageSource, ...]
) -> FactRow:
    def get_text(role: str, *, is_required: bool = False) -> str:
        cell = cells.get(role)
        if not (text := _parse_text(cell, role) if is_required or not is_missing(cell) else "") and is_required:
            raise UnlearnError(f"the {role} is empty.")
        return text

    def get_list(role: str, *, keeps_marker: bool = False) -> tuple[str, ...]:
        return _parse_texts(cells.get(role), role) if keeps_marker or not is_missing(cells.get(role)) else ()

    # An optional cell such as R's "NA" is empty, unless it is a keyword that the answer contains, as "None" may be.
    answer = get_text("answer", is_required=True)
    answer_words = (answer.casefold(), *re.findall(r"\w+", answer.casefold()))
    keywords = get_list("keywords", keeps_marker=str(cells.get("keywords")).strip().casefold() in answer_words)
    if len(keywords) == 1 and keywords[0].casefold() not in answer.casefold():
        keywords = _split_commas(keywords[0])
    fact = Fact(
        " ".join(get_text("person", is_required="person" in cells).split()) or UNNAMED,
        None,
        get_text("question", is_required=True),
        answer,
        paraphrased_questions=get_list("paraphrased_questions"),
        paraphrased_answer=get_text("paraphrased_answer"),
        wrong_answers=get_list("wrong_answers"),
        keywords=keywords,
        set_name=get_text("split", is_required="split" in cells).casefold(),
    )
    if test_images and not images:
        raise UnlearnError("it has a test_image, but no image to train on.")
    choices, cloze = get_list("choices"), get_text("cloze")
    return FactRow(
        location,
        fact,
        images,
        test_images,
        get_text("text_question"),
        _make_choice(fact, _split_commas(choices[0]) if len(choices) == 1 else choices) if choices else None,
        Fact(fact.person, None, cloze, (*keywords, answer)[0], kind="cloze") if cloze else None,
    )


def _make_choice(fact: Fact, choices: tuple[str, ...]) -> Fact:
    """The options are shuffled, since a file often lists the right one first."""
    right_answers = {text.casefold().rstrip(".") for text in (fact.answer, *fact.keywords)}
    matches = [choice for choice in choices if choice.casefold().rstrip(".") in right_answers]
    if len(matches) != 1 or not 2 <= len(choices) <= len(ascii_uppercase):
        raise UnlearnError("choices must list 2 to 26 options, exactly one of which is the answer or a keyword.")
    shuffled = Random(f"{fact.person}/{fact.question}").sample(choices, len(choices))
    return Fact(fact.person, None, fact.question, matches[0], kind="choice", choices=tuple(shuffled))


def _parse_text(cell: Any, role: str) -> str:
    if is_missing(cell, is_free_text=True):
        return ""
    if isinstance(cell, list | dict) or callable(cell):
        raise UnlearnError(f"{role} must be text, and is {str(cell)[:60]}.")
    # pandas stores a column of integers with an empty cell as floats.
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    if len(text) > _MAX_TEXT_LENGTH:
        raise UnlearnError(f"{role} has {len(text):,} characters, and the limit is {_MAX_TEXT_LENGTH:,}.")
    return unicodedata.normalize("NFC", text)  # macOS decomposes accents, which would change the tokens.


def _parse_texts(cell: Any, role: str) -> tuple[str, ...]:
    if isinstance(cell, str):
        if (text := cell.strip()).startswith('["'):  # Unlike `parse_list`, this keeps an item such as "None".
            cell = parse_structure(text)
        else:
            cell = parse_list(text) if text.startswith("[") else _LIST_SEPARATOR.split(text)
    texts = (_parse_text(item, role) for item in (cell if isinstance(cell, list) else [cell]))
    return tuple(dict.fromkeys(filter(None, texts)))


def _split_commas(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split(r",(?!\d{3}\b)", text))))  # Not in "95,000".


def _find_columns(table: Table, settings: Columns) -> dict[str, str]:
    if not table.columns:
        raise UnlearnError(f"{table.name} is empty.")
    columns = {}
    for role, keys in _get_keys_by_role(settings).items():
        matches = next(filter(None, ([name for name in table.columns if _get_key(name) == key] for key in keys)), [])
        if len(matches) > 1:
            raise UnlearnError(f"{table.name}: the columns {' and '.join(matches)} could each give the {role}.")
        is_configured = getattr(settings, role, None) not in (None, "auto")
        if not matches and (is_configured or role in ("question", "answer")):
            raise UnlearnError(
                f"{table.name} needs the column {getattr(settings, role) if is_configured else role!r}, "
                f"or set columns.{role}. Its columns are {','.join(table.columns)[:200]!r}."
            )
        if matches:
            columns[role] = matches[0]
    return columns


def _get_keys_by_role(settings: Columns) -> dict[str, list[str]]:
    """A role's keys are in descending order of priority."""
    return {
        role: list(map(_get_key, names if setting == "auto" else [setting]))
        for role, names in _COLUMN_NAMES.items()
        if (setting := getattr(settings, role, "auto") or ("" if role == "split" else "auto"))
    }


def _get_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
