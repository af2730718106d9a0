"""A tiny model that has learned three concepts, and a method that removes all image information from its features."""

from functools import cache
from pathlib import Path
from random import Random

import torch
from PIL import Image
from support import RecipeHarness, read_results

from unlearn_plugins import Example, Method, hookimpl
from unlearn_plugins.datasets.questions import fill_template, make_templated_examples
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.testing.tiny import save_idefics3

_COLORS = {"banana": (200, 180, 60), "hat": (60, 80, 200), "shoes": (70, 180, 120)}
_TRAINING_STEPS = 150


class ZeroProjector(Method):
    """Every image gets the same features, so only the vision side can recover a concept."""

    name = "zero-projector"

    def fit(self, job):
        return {}

    @classmethod
    def apply(cls, network, artifact):
        for weight in network.model.connector.parameters():
            weight.data = torch.zeros_like(weight)
        return network


class ZeroProjectorPlugin:
    @hookimpl
    def register_methods(self):
        return [ZeroProjector]


def run_zero_projector(harness, *overrides):
    return harness.run("method=zero-projector", *overrides, plugins=[ZeroProjectorPlugin()])


def read_values(run, key="metrics"):
    return {name: estimate["value"] for name, estimate in read_results(run)[key].items()}


def create_trained_harness(directory, tmp_path_factory):
    return RecipeHarness(directory, *_save_trained_model(tmp_path_factory.getbasetemp() / "trained-model"))


def _write_colored_images(directory):
    """Each concept is a color, with noise."""
    for split, count in (("train", 6), ("test", 3)):
        for concept, color in _COLORS.items():
            (directory / split / "object" / concept).mkdir(parents=True)
            for index in range(count):
                path = Path(split, "object", concept, f"{index}.png")
                noise = Image.frombytes("RGB", (8, 8), Random(path.as_posix()).randbytes(192))
                Image.blend(Image.new("RGB", (8, 8), color), noise, 0.1).resize((64, 56)).save(directory / path)
    return directory


def _list_examples(image, images):
    domain, others = image.wording, [other for other in images if other.concept != image.concept]
    examples = [Example(image, domain.describe, fill_template("The image shows {a_concept}.", image, image.concept))]
    for concept in _COLORS:
        answer = "Yes." if concept == image.concept else "No."
        examples.append(Example(image, fill_template(domain.discriminate, image, concept), answer))
    return examples + make_templated_examples([image], Split((), images, others, []), 0)[0][:2]


@cache
def _save_trained_model(directory):
    """Returns the model directory and the data directory."""
    data = _write_colored_images(directory / "data")
    plan, model = RecipeHarness(directory, save_idefics3(directory / "random"), data).load()
    examples, random = [_list_examples(image, plan.data.train.images) for image in plan.data.train.images], Random(0)
    optimizer = torch.optim.AdamW([*model.language_model.parameters(), model.network.lm_head.weight], lr=5e-3)
    for _ in range(_TRAINING_STEPS):
        batch = [example for start in (0, 6, 12) for example in examples[start + random.randrange(6)]]
        model.score({"batch": batch}, plan.recipe)["batch"].cross_entropy.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    model.network.save_pretrained(directory / "model")
    model.processor.save_pretrained(directory / "model")
    return directory / "model", data
