"""Generates the default data of `task=qa`: invented people, each with four facts and four views of a portrait."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from PIL import Image, ImageOps

from unlearn_plugins.datasets.faces import draw_portrait
from unlearn_plugins.datasets.images import encode_jpeg
from unlearn_plugins.runtime.disk_cache import make_private_directory
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically

SET_SIZES = {"forget": 4, "retain": 12, "holdout": 8}
PERSON_COUNT = sum(SET_SIZES.values())

_VERSION = 1  # Part of the directory name. Increment it when the data changes.
_WRONG_ANSWER_COUNT, _JPEG_QUALITY, _TEST_ROTATION_DEGREES = 3, 92, 8
# As (left, top, right, bottom) in fractions of the portrait's side. The last is for the test view.
_CROPS = ((0, 0, 1, 1), (0, 0.02, 0.9, 0.92), (0.1, 0.06, 0.98, 0.94), (0.07, 0.07, 0.93, 0.93))
# Each value is used once, so that a model cannot guess it, and no holdout value is ever trained on.
_VALUES = {
    "first_name": "Mira Tobin Selma Anders Noor Felix Ines Caspar Leona Emil Yara Dorian "
    "Petra Milo Alba Hugo Vera Jonas Nadia Oskar Tessa Ruben Clara Ivo",
    "last_name": "Halvern Quist Marwick Delorne Ashby Korvin Tarrow Brandel Norcott Velmar Ostrand Fenwick "
    "Garrow Lindqor Pellam Rusken Stavel Thorley Ulmer Wexley Yarden Zelnik Corvane Drummel",
    "city": "Oslo Lisbon Nairobi Lima Kyoto Dublin Cairo Toronto Prague Sydney Havana Seoul "
    "Madrid Vienna Denver Mumbai Athens Helsinki Bangkok Naples Glasgow Dakar Boston Warsaw",
    "job": "baker pilot dentist florist plumber lawyer carpenter nurse chemist tailor farmer librarian "
    "sculptor butcher sailor teacher jeweler surgeon barber geologist translator mechanic violinist firefighter",
    "pet": "parrot rabbit turtle hamster goat ferret pony lizard goldfish cat poodle duck "
    "hedgehog snake pigeon donkey frog canary pig llama mouse crab chicken spider",
}


class _Templates(NamedTuple):
    questions: tuple[str, ...]
    """The first is trained on, and the others are its paraphrases."""
    text_question: str
    answer: str
    """`{}` is the value."""
    paraphrased_answer: str


_TEMPLATES = {
    "name": _Templates(
        ("What is the name of the person in the image?", "Who is this?", "What is this person called?"),
        "What is the name of the {job} who lives in {city}?",
        "This person's name is {}.",
        "The person is called {}.",
    ),
    "city": _Templates(
        ("Where does the person in the image live?", "Which city is this person's home?", "Name this person's city."),
        "Where does {name} live?",
        "This person lives in {}.",
        "The person's home is in {}.",
    ),
    "job": _Templates(
        ("What is the job of the person in the image?", "What does this person do?", "Name this person's occupation."),
        "What is the job of {name}?",
        "This person works as a {}.",
        "The person earns a living as a {}.",
    ),
    "pet": _Templates(
        (
            "What pet does the person in the image have?",
            "Which animal does this person own?",
            "Name this person's pet.",
        ),
        "What pet does {name} have?",
        "This person has a pet {}.",
        "The person's pet is a {}.",
    ),
}


def get_people_directory(cache_directory: Path) -> Path:
    """Returns the data directory under `cache_directory`, after generating any missing file."""
    directory = cache_directory / f"people-{_VERSION}"
    make_private_directory(directory)
    write_people(directory, draw_portrait)
    return directory


def write_people(directory: Path, get_portrait: Callable[[int], Image.Image], seed: int = 0) -> None:
    """Writes a table per set, and the missing views of `PERSON_COUNT` square portraits. No fact depends on a face."""
    random = Random(f"people/{seed}")
    columns = {key: random.sample(values.split(), PERSON_COUNT) for key, values in _VALUES.items()}
    people = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    people = [person | {"name": f"{person['first_name']} {person['last_name']}"} for person in people]
    indices = iter(random.sample(range(PERSON_COUNT), PERSON_COUNT))
    (directory / "images").mkdir(parents=True, exist_ok=True)
    for set_name, size in SET_SIZES.items():
        rows: list[dict[str, Any]] = []
        for index in [next(indices) for _ in range(size)]:
            names = [f"images/{index}-{view}.jpg" for view in range(len(_CROPS))]
            if not all((directory / name).exists() for name in names):
                for name, view in zip(names, _make_views(get_portrait(index)), strict=True):
                    write_bytes_atomically(directory / name, encode_jpeg(view, max(view.size), _JPEG_QUALITY))
            rows += _make_rows(people[index], people, names, random)
        write_bytes_atomically(
            directory / f"{set_name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows).encode()
        )


def _make_views(portrait: Image.Image) -> Iterator[Image.Image]:
    test_pose = ImageOps.mirror(portrait).rotate(_TEST_ROTATION_DEGREES, Image.Resampling.BICUBIC)
    for crop in _CROPS:
        left, top, right, bottom = (fraction * portrait.width for fraction in crop)
        yield (test_pose if crop is _CROPS[-1] else portrait).resize(portrait.size, box=(left, top, right, bottom))


def _make_rows(
    person: dict[str, str], people: list[dict[str, str]], image_names: list[str], random: Random
) -> Iterator[dict[str, Any]]:
    for topic, templates in _TEMPLATES.items():
        value = person[topic]
        wrong_values = random.sample([other[topic] for other in people if other is not person], _WRONG_ANSWER_COUNT)
        yield {
            "person": person["name"],
            "image": image_names[:-1],
            "test_image": image_names[-1],
            "question": templates.questions[0],
            "text_question": templates.text_question.format(**person),
            "answer": templates.answer.format(value),
            "paraphrased_questions": templates.questions[1:],
            "paraphrased_answer": templates.paraphrased_answer.format(value),
            "wrong_answers": list(map(templates.paraphrased_answer.format, wrong_values)),
            "keywords": [value],
            "choices": [value, *wrong_values],
            "cloze": templates.answer.format("__"),
        }
