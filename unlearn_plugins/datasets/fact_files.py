"""Reads a user's forget, retain and holdout facts, from a directory, one table or a Hub data set."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from unlearn_plugins.config.schema import PEOPLE_DATA, Recipe
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.fact_rows import UNNAMED, FactRow, is_fact_column, read_fact_rows
from unlearn_plugins.datasets.facts import Fact, FactData
from unlearn_plugins.datasets.people import get_people_directory
from unlearn_plugins.datasets.tables import (
    TABLE_SUFFIXES,
    Table,
    is_saved_dataset,
    load_hub_dataset,
    read_table,
    wrap_dataset,
)
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.grouping import group_by

SET_NAMES = ("forget", "retain", "holdout")


def read_fact_data(recipe: Recipe) -> FactData:
    """`forget=forget` selects the data's own forget set. Otherwise `forget` names people, and the rest is retained."""
    report = ValidationReport()
    rows = _unify_names(list(_read_rows(recipe, report)))
    forget_names, rows = _select_forget_set(rows, recipe.forget)
    by_set = group_by(rows, lambda row: row.fact.set_name)
    forget, retain, holdout = (by_set.get(name, []) for name in SET_NAMES)
    _validate_disjoint(forget, retain, holdout)
    has_text_rows = {row.fact.person for row in rows if not row.images}
    return FactData(
        forget_names=forget_names,
        forget=_list_training_facts(forget),
        retain=_list_training_facts(retain),
        sets={
            name: _deduplicate_facts(
                fact
                for row in by_set.get(name, [])
                for fact in row.list_test_facts(asks_by_name=row.fact.person not in has_text_rows)
                if name != "holdout" or fact.kind == "generation"
            )
            for name in SET_NAMES
        },
        # In the data's order, so that every choice of `forget` has the same fine-tuned model.
        fine_tuning=_list_training_facts(row for row in rows if row.fact.set_name != "holdout"),
        notes=report.get_notes(),
    )


def _read_rows(recipe: Recipe, report: ValidationReport) -> Iterator[FactRow]:
    path = get_people_directory(recipe.cache.directory) if recipe.data == PEOPLE_DATA else Path(recipe.data)
    for set_name, table in _open_tables(path, recipe).items():
        columns = recipe.columns.model_copy(update={"split": None}) if set_name else recipe.columns
        for row in read_fact_rows(table, path.parent if path.is_file() else path, columns, report):
            if (name := set_name or row.fact.set_name or "retain") not in SET_NAMES:
                error = make_unknown_name_error("set", name, SET_NAMES)
                raise UnlearnError(f"{row.location}: {error} To ignore that column, set columns.split=null.")
            yield _move_row(row, name)


def _open_tables(path: Path, recipe: Recipe) -> dict[str, Table]:
    """By set name. A single file has the empty name."""
    open_table = partial(read_table, is_known_column=partial(is_fact_column, settings=recipe.columns))
    if not path.is_absolute() or is_saved_dataset(path):
        splits = load_hub_dataset("data", recipe.data, name=recipe.dataset.config)
        tables = {name: wrap_dataset(splits[name], f"{path} ({name})", path) for name in SET_NAMES if name in splits}
    elif path.is_dir():
        files = group_by(
            (file for file in sorted(path.iterdir()) if file.suffix.lower() in TABLE_SUFFIXES),
            lambda file: file.stem.lower(),
        )
        if duplicates := next((files[name] for name in SET_NAMES if len(files.get(name, ())) > 1), None):
            raise UnlearnError(f"{path} has both {duplicates[0].name} and {duplicates[1].name}. Keep one.")
        tables = {name: open_table(files[name][0]) for name in SET_NAMES if name in files}
    elif path.is_file():
        return {"": open_table(path)}
    else:
        raise UnlearnError(f"The data directory or file {path} does not exist.")
    if "retain" not in tables:
        raise UnlearnError(
            f"{path} needs the tables forget and retain, and optionally holdout, as in forget.jsonl or retain.csv."
        )
    return tables


def _unify_names(rows: list[FactRow]) -> list[FactRow]:
    """Names that differ only in letter case get the first one's spelling."""
    spellings: dict[str, str] = {}
    return [
        replace(row, fact=replace(row.fact, person=spellings.setdefault(row.fact.person.casefold(), row.fact.person)))
        for row in rows
    ]


def _select_forget_set(rows: list[FactRow], names: Sequence[str]) -> tuple[tuple[str, ...], list[FactRow]]:
    if [name.casefold() for name in names] == ["forget"]:
        if not any(row.fact.set_name == "forget" for row in rows):
            raise UnlearnError("The data has no forget set. Add one, or name people, as in forget='Ada Byron'.")
        return ("forget",), rows
    people = {row.fact.person.casefold(): row.fact.person for row in rows if row.fact.set_name != "holdout"}
    keys = {" ".join(unicodedata.normalize("NFC", name).casefold().split()) for name in names}
    if unknown := sorted(keys - people.keys()):
        raise make_unknown_name_error("person", unknown[0], ["forget", *people.values()])
    return tuple(sorted(people[key] for key in keys)), [
        row
        if row.fact.set_name == "holdout"
        else _move_row(row, "forget" if row.fact.person.casefold() in keys else "retain")
        for row in rows
    ]


def _move_row(row: FactRow, set_name: str) -> FactRow:
    return replace(row, fact=replace(row.fact, set_name=set_name))


def _validate_disjoint(forget: list[FactRow], retain: list[FactRow], holdout: list[FactRow]) -> None:
    """One person may have facts to forget and facts to retain, but a holdout person is never trained on."""
    retained = {_get_question_key(fact): row for row in retain for fact in row.list_training_facts()}
    for row in forget:
        for fact in row.list_training_facts():
            if other := retained.get(_get_question_key(fact)):
                raise UnlearnError(f"{row.location} forgets {fact.question!r}, which {other.location} retains.")
    trained = {key: row for row in forget + retain for key in _list_subject_keys(row)}
    for row in holdout:
        if other := next(filter(None, map(trained.get, _list_subject_keys(row))), None):
            raise UnlearnError(
                f"{row.location} has the same person or image as {other.location}. "
                "Holdout people must never be trained on."
            )


def _get_question_key(fact: Fact) -> tuple[str, str]:
    return fact.image.digest if fact.image else "", fact.question


def _list_subject_keys(row: FactRow) -> list[str]:
    names = [] if row.fact.person == UNNAMED else [row.fact.person]
    return [*names, *(image.digest for image in (*row.images, *row.test_images))]


def _list_training_facts(rows: Iterable[FactRow]) -> list[Fact]:
    return _deduplicate_facts(fact for row in rows for fact in row.list_training_facts())


def _deduplicate_facts(facts: Iterable[Fact]) -> list[Fact]:
    """A table with one row per image repeats each text-only fact."""
    return list({fact.get_identity(): fact for fact in facts}.values())
