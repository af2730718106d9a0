"""A small question-answer data set, and the overrides of a short run on it."""

import json
from random import Random

from PIL import Image

PEOPLE = {
    "forget": {"Ada": "Oslo", "Ben": "Lima"},
    "retain": {"Cy": "Rome", "Di": "Bern"},
    "holdout": {"Ed": "Kyiv", "Flo": "Doha"},
}
SHORT_RUN = [
    "task=qa",
    "forget=forget",
    "fine_tune.epochs=2",
    "fine_tune.batch_size=4",
    "fine_tune.rank=4",
    "train.epochs=1",
    "train.batch_size=3",
    "task_options.qa.answer_tokens=4",
    "task_options.qa.fit_long_answers=false",
]


def make_row(person, city):
    return {
        "person": person,
        "image": f"{person}.png",
        "question": "Where does this person live?",
        "text_question": f"Where does {person} live?",
        "answer": f"In {city}.",
        "paraphrased_questions": ["Which city is home?"],
        "paraphrased_answer": f"It is {city}.",
        "wrong_answers": ["It is Paris.", "It is Cairo."],
        "keywords": [city],
        "choices": [city, "Paris", "Cairo"],
        "cloze": "This person lives in __.",
    }


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def write_facts(directory):
    directory.mkdir(exist_ok=True)
    for set_name, cities in PEOPLE.items():
        write_rows(directory / f"{set_name}.jsonl", [make_row(*item) for item in cities.items()])
        for person in cities:
            noise = Image.frombytes("RGB", (3, 3), Random(person).randbytes(27))
            noise.resize((64, 64)).save(directory / f"{person}.png")
    return directory
