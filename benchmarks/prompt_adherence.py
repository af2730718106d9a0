"""Measures how often the tiny diffusion model generates the shape and color in its prompt, per prompt template.

A run's detector is trained on the model's own images. This classifier is independent of the model: it assigns each
image the shape and color of its nearest neighbor among 7,200 reference images.
"""

from collections.abc import Iterable
from itertools import product
from random import Random

import numpy
import torch
from PIL import Image

from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.shapes import draw_shape
from unlearn_plugins.runtime.hardware import set_up_hardware

REFERENCES_PER_CLASS, SEED_COUNT = 200, 2


def flatten_pixels(images: Iterable[Image.Image]) -> torch.Tensor:
    return torch.from_numpy(numpy.stack([numpy.asarray(image) for image in images])).flatten(1).float()


def main() -> None:
    recipe, templates, random = load_recipe(["recipe=esd"]), load_templates("prompts/shapes.yaml")["object"], Random(1)
    model = PluginRegistry().create_backend("diffusion").load_model(recipe, set_up_hardware(recipe))
    classes = list(product(templates["concepts"], templates["slots"]["color"]))
    references = flatten_pixels(
        draw_shape(*label, random, 32, oversampling=4) for label in classes for _ in range(REFERENCES_PER_CLASS)
    )
    for template in templates["training"] + templates["test"]:
        texts = [template.format(concept=shape, color=color) for shape, color in classes]
        generated = flatten_pixels(
            model.decode(model.render([(text, str(seed)) for text in texts for seed in range(SEED_COUNT)]))
        )
        is_correct = (
            torch.cdist(generated, references).argmin(1) // REFERENCES_PER_CLASS
            == torch.arange(len(generated)) // SEED_COUNT
        )
        print(f"{int(is_correct.sum())} of {len(generated)}: {template}")


if __name__ == "__main__":
    main()
