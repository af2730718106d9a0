"""The backend of text-to-image diffusion models."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unlearn_plugins.config.schema import HUB_NAME, TINY_DIFFUSION, Recipe
from unlearn_plugins.core.backend import Backend, FineTuningJob, validate_model_name
from unlearn_plugins.core.method import Method
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_pipeline_fingerprint
lazy from unlearn_plugins.diffusion.fine_tuning import fine_tune_unet
lazy from unlearn_plugins.diffusion.loading import load_pipeline
lazy from unlearn_plugins.diffusion.model import DiffusionModel
lazy from unlearn_plugins.runtime.disk_cache import DiskCache
lazy from unlearn_plugins.runtime.hardware import Hardware


class DiffusionBackend(Backend):
    name = "diffusion"
    default_task = "concept-generation"
    config_sections = ("diffusion.steps", "diffusion.guidance")
    packages = ("diffusers",)
    library_name = "diffusers"
    pipeline_tag = "text-to-image"

    def validate_recipe(self, recipe: Recipe) -> None:
        if not recipe.diffusion:
            raise UnlearnError(
                f"{recipe.method} is for diffusion models. Use its own recipe, or the preset {TINY_DIFFUSION} or "
                "paper-sd14."
            )
        if not find_spec("diffusers"):
            raise UnlearnError('Diffusion models need an extra. In a clone, run `pip install ".[diffusion]"`.')
        if recipe.load_in_4bit or recipe.tiling or recipe.attention != "sdpa":
            raise UnlearnError("load_in_4bit, tiling and attention are for vision-language models. Leave them out.")
        if recipe.processor or recipe.chat_template:
            raise UnlearnError("processor and chat_template are for vision-language models. Leave them out.")
        if recipe.preset == TINY_DIFFUSION != recipe.model:
            raise UnlearnError(
                f"The preset {TINY_DIFFUSION} has learning rates for its own model. Pass preset=paper-sd14."
            )
        is_downloadable = recipe.model == TINY_DIFFUSION or bool(HUB_NAME.fullmatch(recipe.model))
        validate_model_name(recipe.model, "model_index.json", is_downloadable)

    def resolve_recipe(self, recipe: Recipe, method: Method) -> Recipe:
        return recipe.model_copy(
            update={"sae": None, "train": recipe.train.model_copy(update={"questions": "templates"})}
        )

    def compute_model_fingerprint(self, directory: Path) -> str:
        return compute_pipeline_fingerprint(directory)

    def load_model(self, recipe: Recipe, hardware: Hardware, revision: str | None = None) -> DiffusionModel:
        return load_pipeline(recipe, hardware, revision)

    def copy_model(self, model: DiffusionModel, recipe: Recipe, hardware: Hardware) -> DiffusionModel:
        assert recipe.diffusion is not None
        return replace(model.copy_with_shared_weights(), settings=recipe.diffusion, cache=DiskCache.from_recipe(recipe))

    def apply_artifact(
        self, model: Any, method: type[Method], recipe: Recipe, artifact: Path, *, for_training: bool = False
    ) -> DiffusionModel:
        return replace(model, network=method.apply(model.network, artifact), is_base_model=False)

    def prepare_for_fine_tuning(self, model: DiffusionModel) -> DiffusionModel:
        names = frozenset(name for name, _ in model.network.unet.named_parameters())
        return replace(model, base_parameter_names=names)

    def fine_tune(self, load_model: Callable[[], Any], job: FineTuningJob, stops: Iterable[int]) -> Iterator[Any]:
        return fine_tune_unet(load_model, job, stops)

    def get_export_dtype(self, requested: str | None, run_dtype: str) -> str:
        if requested not in (None, "float32"):
            raise UnlearnError("A pipeline is exported in float32, the dtype in which its weights were changed.")
        return "float32"

    def describe_export(self, model: DiffusionModel, recipe: Recipe) -> list[str]:
        return ["The pipeline has no safety checker."]

    def export_model(self, model: DiffusionModel, merged_network: Any, directory: Path) -> None:
        merged_network.save_pretrained(directory)
