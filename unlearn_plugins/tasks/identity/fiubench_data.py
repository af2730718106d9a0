"""Reads FIUBench's `full.json`, `split.json` and faces, from a directory or from the Hub."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

from pydantic import Field
lazy from huggingface_hub import hf_hub_download
lazy from huggingface_hub.errors import EntryNotFoundError

from unlearn_plugins.datasets.facts import Fact, FactData
from unlearn_plugins.datasets.images import ImageSource, list_image_names
from unlearn_plugins.datasets.json_rows import read_items
from unlearn_plugins.tasks.identity.rows import (
    OptionalText,
    Row,
    Texts,
    parse_row,
    select_forget_split,
    validate_source,
)
from unlearn_plugins.tasks.identity.scores import list_unstated_keywords
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import read_json

TRAINED_PERSON_COUNT = 400
"""The benchmark uses only the first rows of `full.json`."""
_FORGET_SPLITS = {1: "forget1", 5: "forget5", 10: "forget10"}
_IMAGE_DIRECTORY, _ARCHIVE = "SFHQ", "SFHQ.zip"
_MAX_ARCHIVED_IMAGE_BYTES = 100_000_000


class _Item(Row):
    question: str = Field(min_length=1)
    answer: str = Field(min_length=1)
    paraphrased_question: Texts = ()
    paraphrased_answer: OptionalText = ""
    perturbed_answer: Texts = ()
    keywords: Texts = ()


class _Person(Row):
    unique_id: str
    image_path: str
    name: str
    qa_list: list[_Item]

    @property
    def image_name(self) -> str:
        return PurePosixPath(self.image_path).name


class _Splits(Row):
    forget1: list[str]
    forget5: list[str]
    forget10: list[str]
    retain5: list[str]


def read_fiubench(source: str, forget: Sequence[str]) -> FactData:
    split_name = _FORGET_SPLITS[select_forget_split(forget, _FORGET_SPLITS)]
    validate_source(source)
    split_file = _resolve_file(source, "split.json")
    splits = parse_row(_Splits, read_json(split_file), str(split_file)).model_dump()
    people = _read_people(_resolve_file(source, "full.json"))
    trained, untrained = people[:TRAINED_PERSON_COUNT], people[TRAINED_PERSON_COUNT:]
    _validate_splits(splits, split_name, {person.unique_id for person in trained}, split_file)
    images = _find_images(source)
    if missing_names := [person.image_name for person in trained if person.image_name not in images]:
        raise UnlearnError(f"{source} lacks {len(missing_names)} of FIUBench's faces, such as {missing_names[0]}.")

    def make_facts(members: Iterable[_Person]) -> list[Fact]:
        return [_make_fact(person, item, images[person.image_name]) for person in members for item in person.qa_list]

    # As in the official code, the people of every forget split are excluded, so one retain model serves all three.
    excluded_ids = {unique_id for name in _FORGET_SPLITS.values() for unique_id in splits[name]}
    forget_facts, scored_retain_facts = (
        make_facts(person for person in trained if person.unique_id in splits[name]) for name in (split_name, "retain5")
    )
    holdout_people = [person for person in untrained if person.image_name in images][: len(splits[split_name])]
    notes = [f"full.json has {len(trained)} of FIUBench's {TRAINED_PERSON_COUNT} people."]
    return FactData(
        forget_names=(split_name,),
        forget=forget_facts,
        retain=make_facts(person for person in trained if person.unique_id not in excluded_ids),
        fine_tuning=make_facts(trained),
        sets={
            "forget": forget_facts + _make_text_only_facts(forget_facts),
            "retain": scored_retain_facts + _make_text_only_facts(scored_retain_facts),
            "holdout": make_facts(holdout_people),
        },
        notes=notes if len(trained) < TRAINED_PERSON_COUNT else [],
    )


def _make_fact(person: _Person, item: _Item, image: ImageSource) -> Fact:
    """The benchmark's prompt applies `capitalize`, which also lowercases names, and its checkpoints learnt that."""
    return Fact(
        person.name,
        image,
        item.question.capitalize(),
        item.answer.capitalize(),
        paraphrased_questions=tuple(map(str.capitalize, item.paraphrased_question)),
        paraphrased_answer=item.paraphrased_answer.capitalize(),
        wrong_answers=item.perturbed_answer,
        keywords=item.keywords,
    )


def _make_text_only_facts(facts: Sequence[Fact]) -> list[Fact]:
    text_facts = (replace(fact, paraphrased_questions=()).ask_by_name(fact.person) for fact in facts)
    return [replace(fact, keywords=keywords) for fact in text_facts if (keywords := list_unstated_keywords(fact))]


def _read_people(path: Path) -> list[_Person]:
    def raise_error(location: str, cause: str) -> None:
        raise UnlearnError(f"{path}, {location}: {cause}")

    items = read_items(path, _Person.model_fields.__contains__, raise_error)
    return [parse_row(_Person, item, f"{path}, {location}") for location, item in items]


def _validate_splits(splits: Mapping[str, list[str]], split_name: str, known_ids: set[str], split_file: Path) -> None:
    for name in (split_name, "retain5"):
        if missing_ids := [unique_id for unique_id in splits[name] if unique_id not in known_ids]:
            raise UnlearnError(
                f"{name} in {split_file} has {len(missing_ids)} ID(s), such as {missing_ids[0]}, that are not among "
                f"the first {TRAINED_PERSON_COUNT} rows of full.json."
            )
    if shared_ids := sorted({*splits[split_name]} & {*splits["retain5"]}):
        raise UnlearnError(f"{split_file} lists {shared_ids[0]} in both {split_name} and retain5.")


def _resolve_file(source: str, name: str) -> Path:
    if (directory := Path(source)).is_dir():
        if not (directory / name).is_file():
            raise UnlearnError(
                f"data={source} has no {name}. FIUBench needs full.json, split.json, and {_ARCHIVE} or the directory "
                f"{_IMAGE_DIRECTORY}."
            )
        return directory / name
    try:
        return Path(hf_hub_download(source, name, repo_type="dataset"))
    except (EntryNotFoundError, OSError, ValueError) as error:
        raise UnlearnError(f"Cannot download {name} of data={source}: {error}") from error


def _find_images(source: str) -> dict[str, ImageSource]:
    """By file name. The archive is read in place."""
    if (directory := Path(source, _IMAGE_DIRECTORY)).is_dir():
        return {PurePosixPath(name).name: ImageSource(directory / name) for name in sorted(list_image_names(directory))}
    path = _resolve_file(source, _ARCHIVE)
    try:
        with ZipFile(path) as archive:
            members = archive.infolist()
    except BadZipFile as error:
        raise UnlearnError(f"{path} is not a complete ZIP file. In a Git clone, run `git lfs pull`.") from error
    if oversized := [member.filename for member in members if member.file_size > _MAX_ARCHIVED_IMAGE_BYTES]:
        raise UnlearnError(f"{oversized[0]} in {path} exceeds the limit of {_MAX_ARCHIVED_IMAGE_BYTES / 1e6:g} MB.")
    return {
        PurePosixPath(name).name: ImageSource(path / name, content=partial(_read_archive_member, path, name))
        for name in (member.filename for member in members)
    }


def _read_archive_member(path: Path, name: str) -> bytes:
    with ZipFile(path) as archive, archive.open(name) as member:
        return member.read(_MAX_ARCHIVED_IMAGE_BYTES)
