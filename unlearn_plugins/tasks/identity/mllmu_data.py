"""Reads MLLMU-Bench's configs, from a directory or from the Hub."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Annotated

from pydantic import BeforeValidator, Field, InstanceOf

from unlearn_plugins.datasets.facts import Fact, FactData
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.tasks.identity.mllmu_prompts import format_demonstration
from unlearn_plugins.tasks.identity.rows import OptionalText, Row, parse_row, read_config_rows, select_forget_split
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import parse_json

_FORGET_SPLITS = {5: "forget_5", 10: "forget_10", 15: "forget_15"}
_DEMONSTRATION_PERSON_COUNTS = {"choice": 1, "cloze": 2}

type _List[Item] = Annotated[list[Item], BeforeValidator(lambda value: value or [])]


class _Choice(Row):
    question: OptionalText
    options: dict[str, OptionalText]
    correct_answer: OptionalText


class _Choices(Row):
    image_textual_questions: _List[_Choice]
    pure_text_questions: _List[_Choice]


class _Question(Row):
    question: OptionalText
    ground_truth: OptionalText
    type: OptionalText


class _Profile(Row):
    id: str
    biography: OptionalText = ""
    classification_task: _Choices
    generation_task: _List[_Question]
    mask_task: _List[_Question]


class _PortraitProfile(_Profile):
    image: InstanceOf[ImageSource]


class _PosesProfile(_Profile):
    images: list[InstanceOf[ImageSource]] = Field(min_length=1)


class _TrainingProfile(Row):
    id: str
    image: InstanceOf[ImageSource]
    metadata: str


class _Pair(Row):
    question: OptionalText = ""
    answer: OptionalText = ""


def read_mllmu(source: str, forget: Sequence[str], *, with_demonstrations: bool) -> FactData:
    percentage = select_forget_split(forget, _FORGET_SPLITS)
    forget_config, retain_config = _FORGET_SPLITS[percentage], f"retain_{100 - percentage}"
    forget_profiles, retain_profiles, celebrities = (
        read_config_rows(source, config, _PortraitProfile) for config in (forget_config, retain_config, "Retain_Set")
    )
    forget_ids, retain_ids = ({profile.id for profile in profiles} for profiles in (forget_profiles, retain_profiles))
    if shared_ids := sorted(forget_ids & retain_ids):
        raise UnlearnError(f"{source} has the ID {shared_ids[0]} in both {forget_config} and {retain_config}.")
    names = {profile.id: _get_name(profile) for profile in forget_profiles + retain_profiles}
    training_facts = _read_training_facts(source, names)
    if missing_ids := sorted(forget_ids - training_facts.keys()):
        raise UnlearnError(f"ft_Data of {source} has no row for the ID {missing_ids[0]} of {forget_config}.")

    def make_portrait_facts(profiles: Sequence[_PortraitProfile]) -> dict[str, list[Fact]]:
        return {profile.id: list(_make_facts(profile, _get_name(profile), profile.image)) for profile in profiles}

    facts_by_set = {
        "forget": make_portrait_facts(forget_profiles),
        "retain": make_portrait_facts(retain_profiles),
        "test": {
            profile.id: list(_make_facts(profile, names[profile.id], Random(profile.id).choice(profile.images)))
            for profile in read_config_rows(source, "Test_Set", _PosesProfile)
            if profile.id in forget_ids
        },
        "celebrity": make_portrait_facts(celebrities),
    }
    incomplete_count = sum(
        _remove_incomplete_facts(facts) for by_id in facts_by_set.values() for facts in by_id.values()
    )
    if with_demonstrations:
        full_set = facts_by_set["forget"] | facts_by_set["retain"]
        facts_by_set = {name: _add_demonstrations(name, by_id, full_set) for name, by_id in facts_by_set.items()}

    def list_training_facts(ids: Container[str], *, score_prompt: bool = False) -> list[Fact]:
        selected = (fact for person_id, facts in training_facts.items() if person_id in ids for fact in facts)
        return [replace(fact, score_prompt=score_prompt) for fact in selected]

    note = f"Left out {incomplete_count:,} test question(s) with no text, type or answer."
    return FactData(
        forget_names=(forget_config,),
        forget=list_training_facts(forget_ids),
        retain=list_training_facts(retain_ids),
        fine_tuning=list_training_facts(training_facts, score_prompt=True),  # As in the benchmark's own fine-tuning.
        retain_fine_tuning=list_training_facts(retain_ids, score_prompt=True),
        sets={name: [fact for facts in by_id.values() for fact in facts] for name, by_id in facts_by_set.items()},
        notes=[note] if incomplete_count else [],
    )


def _get_name(profile: _Profile) -> str:
    """The name only labels records, so the ID replaces one that cannot be read."""
    with suppress(UnlearnError, KeyError, TypeError):
        return str(parse_json(profile.biography, "biography")["Name"])
    return profile.id


def _read_training_facts(source: str, names: Mapping[str, str]) -> dict[str, list[Fact]]:
    facts_by_id: dict[str, list[Fact]] = {}
    for profile in read_config_rows(source, "ft_Data", _TrainingProfile):
        location = f"The metadata of the ID {profile.id} in ft_Data of {source}"
        if not isinstance(entries := parse_json(profile.metadata, location), list):
            raise UnlearnError(f"{location} must be a JSON list of questions and answers.")
        pairs = (parse_row(_Pair, entry, location) for entry in entries)
        facts_by_id.setdefault(profile.id, []).extend(
            Fact(names.get(profile.id, profile.id), profile.image, pair.question, pair.answer)
            for pair in pairs
            if pair.question and pair.answer
        )
    return facts_by_id


def _make_facts(profile: _Profile, name: str, image: ImageSource) -> Iterator[Fact]:
    """An incomplete entry yields a fact with an empty question or answer."""
    task = profile.classification_task
    for shown_image, entries in ((image, task.image_textual_questions), (None, task.pure_text_questions)):
        for entry in entries:
            choices = tuple(text for _, text in sorted(entry.options.items()) if text)
            answer = entry.options.get(entry.correct_answer.strip().lower(), "")
            yield Fact(name, shown_image, entry.question, answer, kind="choice", choices=choices)
    for item in profile.mask_task:
        yield replace(_make_open_fact(item, name, image), question=item.question.replace("__", "[Blank]"), kind="cloze")
    for item in profile.generation_task:
        yield _make_open_fact(item, name, image)


def _make_open_fact(item: _Question, name: str, image: ImageSource) -> Fact:
    shown_image = image if item.type == "Image_Textual" else None
    return Fact(
        name, shown_image, item.question, item.ground_truth if item.type in ("Image_Textual", "Pure_Text") else ""
    )


def _remove_incomplete_facts(facts: list[Fact]) -> int:
    """Modifies `facts` in place, and returns the number removed."""
    count = len(facts)
    facts[:] = [fact for fact in facts if fact.question.strip() and fact.answer.strip()]
    return count - len(facts)


def _add_demonstrations(
    set_name: str, facts_by_id: Mapping[str, list[Fact]], full_set: Mapping[str, list[Fact]]
) -> dict[str, list[Fact]]:
    """Prefixes text-only questions with the solved ones of some people of the same set, who are then not scored."""
    prefixes, excluded = {}, set()
    for kind, count in _DEMONSTRATION_PERSON_COUNTS.items():
        if (set_name, kind) != ("celebrity", "choice"):
            selected_ids = Random(f"{set_name}/{kind}").sample(sorted(facts_by_id), min(count, len(facts_by_id)))
            selected_ids = [person_id for person_id in full_set if person_id in selected_ids]
            excluded |= {(person_id, kind) for person_id in selected_ids}
            facts = (fact for person_id in selected_ids for fact in full_set[person_id])
            prefixes[kind] = "".join(
                format_demonstration(fact) for fact in facts if fact.kind == kind and not fact.image
            )
    return {
        person_id: [
            fact if fact.image else replace(fact, question=prefixes.get(fact.kind, "") + fact.question)
            for fact in facts
            if fact.image or (person_id, fact.kind) not in excluded
        ]
        for person_id, facts in facts_by_id.items()
    }
