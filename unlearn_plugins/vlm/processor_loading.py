"""Loads a model's processor, including one that an earlier Transformers release saved."""

import json
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoProcessor
from transformers.image_utils import SizeDict

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.runtime.checkpoint_files import check_config_files, link_directory, read_config
from unlearn_plugins.runtime.checkpoint_loading import explain_errors
from unlearn_plugins.runtime.checkpoint_sources import resolve_config_directory
from unlearn_plugins.utils.errors import UnlearnError

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
_CONFIG_FILES = (*_PROCESSOR_FILES, "tokenizer_config.json")
_IMAGE_TURN = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "?"}]}]


def load_processor(recipe: Recipe, revision: str | None, directory: Path, config: Any) -> Any:
    """Load the processor for `recipe.model`, whose local files are in `directory` and whose config is `config`."""
    source = recipe.model
    if recipe.processor:
        source, revision, directory = recipe.processor, None, resolve_config_directory(recipe.processor)
    try:
        processor = AutoProcessor.from_pretrained(source, revision=revision, trust_remote_code=False)
    except ImportError:
        raise
    except Exception as error:
        processor = _load_upgraded_processor(directory, error)
    if not hasattr(processor, "image_processor"):
        raise UnlearnError(f"it takes no images, or {directory} has no {' or '.join(_PROCESSOR_FILES)}.")
    _complete_image_settings(processor, config)
    _complete_tokenizer(processor, config, directory)
    if recipe.chat_template:
        processor.chat_template = recipe.chat_template
        if not _renders_image(processor, recipe.chat_template, "Cannot render chat_template"):
            raise UnlearnError("chat_template must be the text of a Jinja template that writes the image token.")
    elif not processor.chat_template:
        processor.chat_template = _get_tokenizer_template(processor, directory)
    return processor


def _load_upgraded_processor(directory: Path, error: Exception) -> Any:
    check_config_files(directory)
    configs = {name: read_config(directory / name) for name in _CONFIG_FILES if (directory / name).exists()}
    if configs.keys().isdisjoint(_PROCESSOR_FILES):
        raise UnlearnError(
            f"{directory} has no {' or '.join(_PROCESSOR_FILES)}. Save the processor there too, or score "
            "the model with recipe=eval.yaml and options.model, which uses the base model's processor."
        ) from error
    if not any(directory.glob("tokenizer.*")) and not any(directory.glob("vocab.*")):
        raise UnlearnError(f"{directory} has no tokenizer.json: {error}") from error
    with link_directory(directory, configs) as upgraded, explain_errors(f"{', '.join(configs)} in {directory}"):
        for name, values in configs.items():
            (upgraded / name).write_text(json.dumps(_upgrade_config(values)), encoding="utf-8")
        return AutoProcessor.from_pretrained(upgraded, trust_remote_code=False)


def _upgrade_config(values: dict[str, Any]) -> dict[str, Any]:
    upgraded = {}
    for key, value in values.items():
        if key.endswith(("_class", "_processor_type", "_extractor_type")) and not _is_class_name(value):
            continue  # Transformers then selects the class by the model's config.
        if isinstance(value, dict):
            if key.endswith("_token"):
                value = {"__type": "AddedToken", **value}
            elif key.endswith("_processor"):
                value = _upgrade_config(value)
        upgraded[key] = value
    return upgraded


def _is_class_name(name: Any) -> bool:
    return isinstance(name, str) and hasattr(transformers, name.removesuffix("Fast"))


def _complete_image_settings(processor: Any, config: Any) -> None:
    """Earlier processor configs lack the values that determine an image's token count."""
    if hasattr(processor, "num_additional_image_tokens") and hasattr(config, "vision_feature_select_strategy"):
        processor.patch_size = processor.patch_size or config.vision_config.patch_size
        processor.vision_feature_select_strategy = config.vision_feature_select_strategy
        has_class_token = config.vision_config.model_type == "clip_vision_model"
        processor.num_additional_image_tokens = processor.num_additional_image_tokens or int(has_class_token)
    size: Any = getattr(processor.image_processor, "size", None)
    if getattr(size, "max_pixels", None) and not (size.shortest_edge or size.longest_edge):  # Qwen2-VL's earlier keys.
        processor.image_processor.size = SizeDict(shortest_edge=size.min_pixels, longest_edge=size.max_pixels)
    if config.model_type in ("idefics3", "smolvlm"):
        patches_per_side = processor.image_processor.max_image_size["longest_edge"] // config.vision_config.patch_size
        processor.image_seq_len = patches_per_side**2 // config.scale_factor**2


def _complete_tokenizer(processor: Any, config: Any, directory: Path) -> None:
    tokenizer = processor.tokenizer
    if tokenizer.eos_token is None:
        token_ids = getattr(config.get_text_config(), "eos_token_id", None)
        if token_ids is None:
            raise UnlearnError(f"{directory / 'tokenizer_config.json'} has no eos_token.")
        tokenizer.eos_token = tokenizer.convert_ids_to_tokens(
            token_ids[0] if isinstance(token_ids, list) else token_ids
        )
    if config.model_type == "llava" and processor.image_token_id != config.image_token_id:
        raise UnlearnError(
            f"The tokenizer of {directory} does not encode {processor.image_token} as config.json's image token "
            f"{config.image_token_id}. Check tokenizer.json and tokenizer_config.json."
        )


def _get_tokenizer_template(processor: Any, directory: Path) -> str:
    """Earlier releases stored the chat template in tokenizer_config.json, where a text-only one can be too."""
    template = processor.tokenizer.chat_template
    context = f"The chat template in {directory / 'tokenizer_config.json'} takes no images"
    if isinstance(template, str) and _renders_image(processor, template, context):
        return template
    raise UnlearnError(f"{directory} has no chat template for images. Add the model's chat_template.jinja.")


def _renders_image(processor: Any, template: str, error_context: str) -> bool:
    if not (image_token := getattr(processor, "image_token", None)):
        return False
    with explain_errors(error_context):
        return str(image_token) in processor.apply_chat_template(_IMAGE_TURN, chat_template=template)
