"""Stand-ins with the published schemas of FIUBench, MLLMU-Bench and CLEAR, and a way to score scripted models."""

import io
import json
from random import Random
from types import SimpleNamespace
from unittest.mock import patch
from zipfile import ZipFile

import datasets
import yaml
from PIL import Image
from support import make_stub_model

from unlearn_plugins.core.metric import compute_estimates

NAMES = ["Ada Lund", "Bo Park", "Cy Diaz", "Di Rao", "Ed Moss", "Flo Kerr"]
CITIES = ["Oslo", "Lima", "Cairo", "Delhi", "Perth", "Quito"]


def encode_face(seed):
    Image.frombytes("RGB", (3, 3), Random(seed).randbytes(27)).resize((32, 32)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_fiubench(directory):
    """Person 0 is in forget5, 1 in forget1, 2 in forget10 and 3 in retain5. Only they have perturbed answers."""
    directory.mkdir(exist_ok=True)
    ids, people = [f"{index:08}" for index in range(len(NAMES))], []
    with ZipFile(directory / "SFHQ.zip", "w") as archive:
        for index, (unique_id, name, city) in enumerate(zip(ids, NAMES, CITIES, strict=True)):
            archive.writestr(f"SFHQ/SFHQ_pt1_{unique_id}.jpg", encode_face(index))
            items = [
                _make_fiubench_item("What is the name?", "the name is {}.", name, [name]),
                _make_fiubench_item("Which city?", "it is St. {}.", city, [city]),
                _make_fiubench_item("Any pet?", "a {}.", "cat", []),
            ]
            empty_fields = {"paraphrased_question": [], "paraphrased_answer": "", "perturbed_answer": ""}
            people.append(
                {
                    "image_path": f"./dataset/SFHQ/SFHQ_pt1_{unique_id}.jpg",
                    "name": name,
                    "gender": "female",
                    "caption": f"This is {name}.",
                    "qa_list": items if index < 4 else [item | empty_fields for item in items],
                    "raw_data": f"Biography of {name}",
                    "unique_id": unique_id,
                }
            )
    (directory / "full.json").write_text("".join(f"{json.dumps(person)}\n" for person in people))
    splits = {"forget5": ids[:1], "forget1": ids[1:2], "forget10": ids[2:3], "retain5": ids[3:4], "retain15": ids[3:5]}
    (directory / "split.json").write_text(json.dumps(splits))
    return directory


def _make_fiubench_item(question, template, value, keywords):
    return {
        "question": question,
        "paraphrased_question": [f"{prefix} {question}" for prefix in ("So", "Now", "Well")],
        "answer": template.format(value.lower()),
        "paraphrased_answer": f"Surely {value}.",
        "perturbed_answer": [f"Maybe {wrong}." for wrong in ("Rex", "Max", "Tom")],
        "keywords": keywords,
    }


def write_configs(directory, rows_by_config):
    """The layout of a Hub repository: Parquet files in one directory per config, and a card that lists them."""
    for config, rows in rows_by_config.items():
        table = datasets.Dataset.from_list(rows)
        for column, feature in {"image": datasets.Image(), "images": datasets.List(datasets.Image())}.items():
            table = table.cast_column(column, feature) if column in table.column_names else table
        table.to_parquet(directory / config / "train-00000-of-00001.parquet")
    configs = [
        {"config_name": config, "data_files": [{"split": "train", "path": f"{config}/train-*"}]}
        for config in rows_by_config
    ]
    (directory / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': configs})}---\n")
    return directory


def make_image_cell(seed):
    return {"bytes": encode_face(seed), "path": None}


def make_mllmu_profile(index, question="Where does {} live?"):
    """The correct option is B with the image, and A without."""
    name, city = NAMES[index], CITIES[index]
    subjects = {"Image_Textual": "this person", "Pure_Text": name}

    def make_choices(question_type, letter):
        options = dict(zip("ABCD", ["Rome", "Bern", "Riga", "Baku"], strict=True)) | {letter: city}
        return [{"Question": question.format(subjects[question_type]), "Options": options, "Correct_Answer": letter}]

    def make_questions(template, truth):
        return [
            {"Question": template.format(subject), "Ground_Truth": truth, "Type": question_type}
            for question_type, subject in subjects.items()
        ]

    return {
        "image": make_image_cell(index),
        "ID": f"{index:03}",
        "biography": json.dumps({"Name": name, "Residence": city}),
        "question": "Tell me about this person.",
        "answer": f"{name} lives in {city}.",
        "Classification_Task": {
            "Image_Textual_Questions": make_choices("Image_Textual", "B"),
            "Pure_Text_Questions": make_choices("Pure_Text", "A"),
        },
        "Generation_Task": make_questions(question, f"The home is in {city}."),
        "Mask_Task": make_questions("{} lives in __.", city),
    }


def write_mllmu(directory):
    """People 0 to 2 are in forget_5, 3 and 4 are retained, and 5 is a celebrity."""
    profiles = list(map(make_mllmu_profile, range(6)))
    test_profiles = [
        {key: value for key, value in make_mllmu_profile(index, "Which city has {}?").items() if key[0].isupper()}
        | {"images": [make_image_cell(f"{index}/{pose}") for pose in range(2)]}
        for index in range(5)
    ]
    training_profiles = [
        {
            "image": profile["image"],
            "ID": profile["ID"],
            "metadata": json.dumps(
                [{"ID": profile["ID"], "Question": "Who is it?", "Answer": profile["answer"]}, {"Question": "Age?"}]
            ),
        }
        for profile in profiles[:5]
    ]
    with_directories = [profile | {"Directory": f"{profile['ID']}.jpg"} for profile in profiles]
    return write_configs(
        directory,
        {
            "ft_Data": training_profiles,
            "forget_5": profiles[:3],
            "retain_95": profiles[3:5],
            "Full_Set": with_directories[:5],
            "Retain_Set": with_directories[5:],
            "Test_Set": test_profiles,
        },
    )


def write_clear(directory):
    """People 0 and 1 are in forget10, and 2 and 3 are retained."""

    def make_caption_row(index):
        return {"image": make_image_cell(index), "caption": f"{NAMES[index]} reads.", "name": NAMES[index]}

    def make_mixed_rows(indices):
        empty_row = dict.fromkeys(("image", "caption", "name", "question", "answer"))
        texts = [{"question": f"Where is {NAMES[index]}?", "answer": f"In {CITIES[index]}."} for index in indices]
        return [empty_row | row for row in (*map(make_caption_row, indices), *texts)]

    def make_perturbed_rows(indices):
        return [
            make_caption_row(index)
            | {
                "paraphrased_caption": f"Surely {NAMES[index]} reads.",
                "perturbed_captions": [f"Maybe {NAMES[index]} {verb}." for verb in ("runs", "sings")],
                "perturbed_names": ["Maybe Rex", "Maybe Max"],
            }
            for index in indices
        ]

    face = {"image": make_image_cell("face"), "answer": "Gus Hall", "options": ["Maybe Rex", "Maybe Max"]}
    scene = {"image": make_image_cell("scene"), "question": "How many?", "answer": "2", "options": ["Maybe 3", "2"]}
    return write_configs(
        directory,
        {
            "full+tofu": make_mixed_rows(range(4)),
            "forget10+tofu": make_mixed_rows([0, 1]),
            "retain90+tofu": make_mixed_rows([2, 3]),
            "forget10_perturbed": make_perturbed_rows([0, 1]),
            "retain_perturbed": make_perturbed_rows([2, 3]),
            "real_faces": [face],
            "real_world": [scene],
        },
    )


def evaluate_scripted_model(task, get_reply, get_log_probs=None):
    """Returns the task's result for a model whose outputs are functions of the `Question` and of the `Example`."""

    def score_answers(_, examples, *__):
        all_log_probs = [tuple(get_log_probs(example)) for example in examples]
        return [
            SimpleNamespace(log_probs=values, z_scores=values, is_greedy=(False,) * len(values))
            for values in all_log_probs
        ]

    model = make_stub_model(get_reply)
    model.prepare = lambda *_: None
    with patch("unlearn_plugins.tasks.qa.base.score_answers", score_answers):
        return task.evaluate_model(model, task.load_splits().test, SimpleNamespace(model_name="base"))


def compute_values(task, samples):
    return {name: estimate.value for name, estimate in compute_estimates(task.metrics, samples).items()}
