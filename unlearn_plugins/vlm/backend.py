"""The backend of vision-language models."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unlearn_plugins.config.identity import PROCESSOR_KEYS
from unlearn_plugins.config.schema import HUB_NAME, Recipe, Sae, validate_directory_or_hub_name
from unlearn_plugins.config.server import get_server_settings
from unlearn_plugins.core.backend import Backend, FineTuningJob, validate_model_name
from unlearn_plugins.core.method import Method
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint, compute_weights_fingerprint, file_digest
from unlearn_plugins.utils.terminal import print_labelled_line
from unlearn_plugins.utils.text_files import data_file
from unlearn_plugins.vlm.methods import LossMethod, SaeMethod
from unlearn_plugins.vlm.vision_mlp_method import VisionMlpMethod
lazy from unlearn_plugins.core.export import ComparedAnswer, ExpectedAnswer
lazy from unlearn_plugins.datasets.images import ImageSource
lazy from unlearn_plugins.datasets.loading import get_source_key
lazy from unlearn_plugins.datasets.questions import Question
lazy from unlearn_plugins.runtime.hardware import Hardware
lazy from unlearn_plugins.runtime.model_cache import compute_checksum, copy_with_shared_weights
lazy from unlearn_plugins.runtime.model_server import ModelServer
lazy from unlearn_plugins.storage.run_directory import MODEL_CARD_FILE, RunDirectory
lazy from unlearn_plugins.vlm.adapter import get_frozen_parts
lazy from unlearn_plugins.vlm.export_check import compare_answers, describe_tiling_changes
lazy from unlearn_plugins.vlm.features import FrozenParts
lazy from unlearn_plugins.vlm.fine_tuning import AdapterFineTuner, merge_fine_tuning
lazy from unlearn_plugins.vlm.loading import assemble_model, load_model, validate_lora_targets
lazy from unlearn_plugins.vlm.model import VisionLanguageModel
lazy from unlearn_plugins.vlm.sae.applying import attach_stored_edit
lazy from unlearn_plugins.vlm.sae.artifact import apply_edit_to_model
lazy from unlearn_plugins.vlm.sae.corpus import open_corpus
lazy from unlearn_plugins.vlm.sae.directory import SaeDirectory, resolve_settings
lazy from unlearn_plugins.vlm.sae.source import SaeSource
lazy from unlearn_plugins.vlm.served_model import ServedModel
lazy from unlearn_plugins.vlm.trackers import set_up_trackers, validate_trackers


class VisionLanguageBackend(Backend):
    name = "vision-language"
    default_task = "concept-vqa"
    config_sections = ("attention", "tiling", "load_in_4bit", "fast.", *PROCESSOR_KEYS)
    supports_fine_tuning_stage = True
    supports_export_check = True
    library_name = "transformers"
    pipeline_tag = "image-text-to-text"

    def validate_recipe(self, recipe: Recipe) -> None:
        if recipe.diffusion:
            raise UnlearnError(
                f"{recipe.method} is for vision-language models. Use its own recipe, without diffusion keys."
            )
        validate_model_name(recipe.model, "config.json", bool(HUB_NAME.fullmatch(recipe.model)))
        validate_directory_or_hub_name("processor", recipe.processor, "model")
        if recipe.load_in_4bit and not find_spec("bitsandbytes"):
            raise UnlearnError("load_in_4bit needs bitsandbytes. Install it with `pip install bitsandbytes`.")

    def resolve_recipe(self, recipe: Recipe, method: Method) -> Recipe:
        sae = resolve_settings(recipe.sae or Sae()) if isinstance(method, SaeMethod) else None
        reads_pairs_file = method.trains and not sae and recipe.train.questions != "endpoint"
        train = recipe.train
        if not (reads_pairs_file or isinstance(method, LossMethod)):
            train = train.model_copy(update={"questions": "templates"})
        return recipe.model_copy(update={"sae": sae, "train": train})

    def compute_inputs(self, recipe: Recipe, cache: dict[Hashable, Any]) -> dict[str, str]:
        inputs, sae = {"refusals.txt": file_digest(data_file("refusals.txt"))}, recipe.sae
        if sae and not (sae.path and SaeDirectory(sae.path).is_finished):  # A trained SAE no longer needs its images.
            validate_directory_or_hub_name("sae.data", sae.data)
        if sae and not sae.path:
            if (key := ("corpus", get_source_key(recipe), sae.data)) not in cache:
                cache[key] = open_corpus(recipe, sae.data).compute_fingerprint()
            inputs["SAE's data"] = cache[key]
        return inputs

    def validate_run(self, run: RunDirectory, recipe: Recipe) -> None:
        if recipe.train.report_to and not run.is_fitted:  # Guarded, since the check imports Transformers.
            validate_trackers(recipe.train.report_to)
        sae = SaeDirectory(recipe.sae.path) if recipe.sae and recipe.sae.path else None
        if (
            sae
            and sae.is_finished
            and run.is_fitted
            and run.read_training()["sae"]["digest"] != sae.read_metadata()["digest"]
        ):
            raise UnlearnError(f"{run.path} was made with an earlier SAE in {sae.path}. Choose another output.")

    def compute_model_fingerprint(self, directory: Path) -> str:
        return compute_weights_fingerprint(directory)

    def load_model(self, recipe: Recipe, hardware: Hardware, revision: str | None = None) -> VisionLanguageModel:
        return load_model(recipe, hardware, self.get_model_families(), revision)

    def copy_model(self, model: VisionLanguageModel, recipe: Recipe, hardware: Hardware) -> VisionLanguageModel:
        validate_lora_targets(recipe, model.network.config, model.family)
        network, processor = copy_with_shared_weights(model.network), copy.deepcopy(model.processor)
        return assemble_model(recipe, hardware, network, processor, model.family, model.weights, model.revision)

    def prepare_for_method(self, model: VisionLanguageModel, method: type[Method]) -> VisionLanguageModel:
        return model.with_vision_mlp() if issubclass(method, VisionMlpMethod) else model

    def prepare_training(self, model: Any, recipe: Recipe, run: RunDirectory, held_out: Sequence[Any]) -> None:
        set_up_trackers(recipe.train.report_to, run.logs)
        if recipe.sae:
            SaeSource(recipe, model).validate_inputs(held_out)
        if model.family is None:
            reason = f"no model family is registered for {model.network.config.model_type}"
            print_labelled_line("Path", f"plain, with no feature cache or packing: {reason}")

    def describe_model(self, model: VisionLanguageModel) -> dict[str, Any]:
        if not model.has_weights:
            return {"path": "server"}
        return {"path": "fast" if model.family else "plain"}

    def apply_artifact(
        self, model: Any, method: type[Method], recipe: Recipe, artifact: Path, *, for_training: bool = False
    ) -> Any:
        if server := get_server_settings(method.options_type, recipe):
            return ServedModel(ModelServer(server), model.processor, model.weights, model.revision, model.ranks)
        if issubclass(method, SaeMethod):
            return apply_edit_to_model(model, artifact)
        if method.changes_vision == "if its weights change":
            checksum = _compute_vision_checksum(model)
            model = model.edited(method.apply(model.network, artifact), None)
            is_changed = _compute_vision_checksum(model) != checksum
            return model.with_state(vision_edit=_compute_artifact_key(method, artifact) if is_changed else None)
        changes_vision = method.changes_vision or get_frozen_parts(recipe.lora) is not FrozenParts.ALL
        # From the stored adapter, which `apply` may round.
        if for_training and issubclass(method, (LossMethod, VisionMlpMethod)):
            network = method.merge(model.network, artifact, model.network.dtype)
        else:
            network = method.apply(model.network, artifact)
        return model.edited(network, _compute_artifact_key(method, artifact) if changes_vision else None)

    def apply_to_network(self, network: Any, method: type[Method], artifact: Path) -> Any:
        if issubclass(method, SaeMethod):  # With this registry's families, which include those of local plugins.
            attach_stored_edit(network, artifact, self.get_model_families())
            return network
        return method.apply(network, artifact)

    def prepare_for_fine_tuning(self, model: VisionLanguageModel) -> VisionLanguageModel:
        is_quantized = getattr(model.network, "is_quantized", False)  # An adapter cannot be merged into 4 bits.
        return replace(model, network=model.network.dequantize()) if is_quantized else model

    def fine_tune(self, load_model: Callable[[], Any], job: FineTuningJob, stops: Iterable[int]) -> Iterator[Any]:
        return AdapterFineTuner(load_model, job).train(stops)

    def merge_fine_tuning(self, network: Any, directory: Path) -> Any:
        return merge_fine_tuning(network, directory)

    def export_model(self, model: VisionLanguageModel, merged_network: Any, directory: Path) -> None:
        merged_network.save_pretrained(directory)
        model.processor.save_pretrained(directory)

    def describe_export(self, model: VisionLanguageModel, recipe: Recipe) -> list[str]:
        return describe_tiling_changes(model, recipe)

    def compare_export(
        self,
        directory: Path,
        recipe: Recipe,
        hardware: Hardware,
        expected: Sequence[ExpectedAnswer],
        *,
        is_full_precision: bool,
    ) -> list[ComparedAnswer]:
        return compare_answers(directory, recipe, hardware, expected, is_full_precision=is_full_precision)

    def answer_question(self, load_model: Callable[[], Any], recipe: Recipe, image: ImageSource, text: str) -> str:
        image.validate_header()
        return load_model().generate([Question(image, text, recipe.eval.description_tokens)])[0].text


def _compute_artifact_key(method: type[Method], artifact: Path) -> str:
    """The model card is excluded, since it is written after the first evaluation has cached its features."""
    files = [path for path in sorted(artifact.rglob("*")) if path.is_file() and path != artifact / MODEL_CARD_FILE]
    return compute_fingerprint(method.name, list(map(file_digest, files)))


def _compute_vision_checksum(model: VisionLanguageModel) -> str:
    paths = (model.family.vision_tower, model.family.projector) if model.family else ()
    return compute_fingerprint([compute_checksum(model.network.get_submodule(path)) for path in paths])
