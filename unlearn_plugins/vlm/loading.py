"""Loads a recipe's model onto this process's device."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoModelForImageTextToText, BitsAndBytesConfig
from transformers.integrations import unset_hf_deepspeed_config

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.runtime.checkpoint_loading import explain_errors, load_config
from unlearn_plugins.runtime.checkpoint_sources import download_weights, resolve_config_directory
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.hardware import Hardware
from unlearn_plugins.runtime.kernels.matmul_attention import use_matmul_attention
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_weights_fingerprint
from unlearn_plugins.vlm.chat import Chat
from unlearn_plugins.vlm.family import ModelFamily
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.network_loading import load_merged_network
from unlearn_plugins.vlm.processor_loading import load_processor


def load_model(
    recipe: Recipe, hardware: Hardware, families: Mapping[str, ModelFamily], revision: str | None = None
) -> VisionLanguageModel:
    transformers.logging.disable_progress_bar()
    unset_hf_deepspeed_config()  # After ZeRO-3 training, Transformers would load the weights partitioned.
    with explain_errors(f"Cannot load the model {recipe.model}"):
        directory = resolve_config_directory(recipe.model, revision)
        revision = None if Path(recipe.model).is_dir() else directory.name
        config = load_config(directory)
        if config.is_encoder_decoder:
            raise UnlearnError("only decoder-only models are supported.")
        family, processor = _find_family(config, families), load_processor(recipe, revision, directory, config)
        validate_lora_targets(recipe, config, family)
        is_stored_quantized = bool(getattr(config, "quantization_config", None))
        if is_stored_quantized and hardware.is_partitioned:
            raise UnlearnError("ZeRO-3 cannot partition its quantized weights. Use DDP or ZeRO-2.")
        download_weights(recipe.model, directory)
        should_quantize = recipe.load_in_4bit and not is_stored_quantized
        network = load_merged_network(
            AutoModelForImageTextToText,
            directory,
            config,
            hardware.dtype,
            attn_implementation=recipe.attention,
            device_map=hardware.local_device,
            quantization_config=_make_4bit_config(hardware, family) if should_quantize else None,
        )
    network.name_or_path = network.config.name_or_path = recipe.model  # PEFT stores it as the adapter's base model.
    if family and recipe.attention == "sdpa":
        use_matmul_attention(network)
    if family and not recipe.tiling:
        family.turn_off_tiling(processor.image_processor)
    return assemble_model(
        recipe, hardware, network, processor, family, compute_weights_fingerprint(directory), revision
    )


def assemble_model(
    recipe: Recipe,
    hardware: Hardware,
    network: Any,
    processor: Any,
    family: ModelFamily | None,
    weights: str,
    revision: str | None,
) -> VisionLanguageModel:
    tokenizer, eos_ids = processor.tokenizer, network.generation_config.eos_token_id
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    chat = Chat(processor, {tokenizer.eos_token_id, *(eos_ids if isinstance(eos_ids, list) else [eos_ids])} - {None})
    cache = DiskCache.from_recipe(recipe)
    model = VisionLanguageModel(network, processor, family, chat, weights, revision, cache, hardware.ranks)
    return model.with_activations(recipe.sae.layer) if recipe.sae else model


def _find_family(config: Any, families: Mapping[str, ModelFamily]) -> ModelFamily | None:
    family = families.get(config.model_type)
    return family if family and family.accepts(config) else None


def validate_lora_targets(recipe: Recipe, config: Any, family: ModelFamily | None) -> None:
    if family is None and (recipe.lora.projector or recipe.lora.vision_tower):
        raise UnlearnError(f"lora.projector and lora.vision_tower need a model family for {config.model_type}.")


def _make_4bit_config(hardware: Hardware, family: ModelFamily | None) -> BitsAndBytesConfig:
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=hardware.dtype,
        llm_int8_skip_modules=[family.vision_tower, family.projector, "lm_head"] if family else None,
    )
