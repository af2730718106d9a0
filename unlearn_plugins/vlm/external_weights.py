"""Applies adapters and full models that were trained elsewhere."""

import copy
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import safe_open
from torch import nn
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText, AutoTokenizer

from unlearn_plugins.runtime.checkpoint_files import (
    find_embedded_adapter,
    find_weight_files,
)
from unlearn_plugins.runtime.checkpoint_loading import explain_errors, load_config, load_network
from unlearn_plugins.runtime.weight_checks import check_finite, hash_parameters
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.adapter import attach_adapter, merge_if_lossless, read_adapter
from unlearn_plugins.vlm.adapter_keys import map_legacy_keys
from unlearn_plugins.vlm.network_loading import load_merged_network

_HALF_PRECISION_DTYPES = {"F16": torch.float16, "BF16": torch.bfloat16}


def apply_external_adapter(network: Any, directory: Path) -> Any:
    """Return `network` with the PEFT adapter in `directory`. An adapter that changes nothing is an error."""
    parameters = dict(network.named_parameters(remove_duplicate=False))
    # Compared first, because PEFT overwrites biases and embeddings in place.
    replaces_parameters = any(
        not torch.equal(tensor.to(parameter), parameter)
        for key, tensor in read_adapter(network, directory)[0].items()
        if (parameter := parameters.get(key.replace(".base_layer.", "."))) is not None
    )
    adapted = attach_adapter(network, directory, autocast_adapter_dtype=False)
    layers = (layer for layer in adapted.eval().modules() if isinstance(layer, BaseTunerLayer))
    if not (replaces_parameters or any(map(_changes_output, layers))):
        raise UnlearnError(f"The adapter changes nothing: with it, the weights equal those of {network.name_or_path}.")
    return merge_if_lossless(adapted)


def check_external_model(directory: Path) -> None:
    """Validate the stored tensors one at a time, with the model on the meta device."""
    config, files = load_config(directory), find_weight_files(directory)[0]
    is_supported = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and files[0].suffix == ".safetensors"
    if not is_supported or getattr(config, "quantization_config", None):
        return  # Left to `load_external_model`.
    network = load_network(AutoModelForImageTextToText, directory, skip_adapter=True, config=config, device_map="meta")
    parameters = dict(network.named_parameters(remove_duplicate=False))
    for path in files:
        with safe_open(path, "pt") as file:
            for key, name in map_legacy_keys(network, file.offset_keys()).items():
                if name in parameters:  # A buffer, such as a clipping bound, may be infinite.
                    check_finite([(name, file.get_tensor(key))], directory)


def load_external_model(network: Any, directory: Path) -> Any:
    """Return the model in `directory`, with the config of its base model `network`, whose memory is released."""
    config, dtype, device = _adapt_config(network, directory), network.dtype, network.device
    # A copy of the base model in half precision differs from it only by rounding.
    comparison_dtype = _get_half_precision_dtype(directory) or dtype
    base_hashes = hash_parameters(network, comparison_dtype)
    for parameter in network.parameters():  # Two models may not fit in memory.
        parameter.data = parameter.data.new_empty(0)
    loaded = load_merged_network(type(network), directory, config, dtype, device_map=device)
    if hash_parameters(loaded, comparison_dtype) == base_hashes:
        raise UnlearnError(f"The weights of {directory} equal those of the base model {network.name_or_path}.")
    return loaded


def _adapt_config(network: Any, directory: Path) -> Any:
    """Copy the base model's config, with the stored model's vocabulary size and quantization."""
    config, stored = copy.deepcopy(network.config), load_config(directory)
    if stored.model_type != config.model_type:
        raise UnlearnError(
            f"{directory} has model_type={stored.model_type}, which does not fit {network.name_or_path}. "
            "Set `model` to its base model."
        )
    vocabulary_size = stored.get_text_config().vocab_size
    if vocabulary_size < config.get_text_config().vocab_size:
        with explain_errors(f"Cannot load the tokenizer of {network.name_or_path}"):
            token_count = len(AutoTokenizer.from_pretrained(network.name_or_path, trust_remote_code=False))
        if vocabulary_size < token_count:
            raise UnlearnError(
                f"{directory} has vocab_size={vocabulary_size}, which does not fit the {token_count} tokens of "
                f"{network.name_or_path}."
            )
    config.get_text_config().vocab_size = vocabulary_size
    vars(config).pop("quantization_config", None)
    if quantization := getattr(stored, "quantization_config", None):
        config.quantization_config = quantization
    return config


def _get_half_precision_dtype(directory: Path) -> torch.dtype | None:
    """Return the dtype of all stored tensors, if it has 16 bits and no adapter adds to them."""
    files = find_weight_files(directory)[0]
    if files[0].suffix != ".safetensors" or find_embedded_adapter(directory):
        return None
    dtypes = set()
    for path in files:
        with safe_open(path, "pt") as file:
            dtypes |= {file.get_slice(name).get_dtype() for name in file.offset_keys()}
    return _HALF_PRECISION_DTYPES.get(dtypes.pop()) if len(dtypes) == 1 else None


@torch.no_grad()
def _changes_output(layer: Any) -> bool:
    if _is_plain_lora(layer):
        return bool(layer.get_delta_weight("default").any())
    if not isinstance(base_layer := layer.get_base_layer(), nn.Linear):
        return True
    inputs = torch.randn(4, base_layer.in_features, generator=torch.Generator().manual_seed(0))
    inputs = inputs.to(base_layer.weight.device, getattr(base_layer, "compute_dtype", None) or _get_float_dtype(layer))
    return not torch.allclose(layer(inputs), base_layer(inputs), rtol=1e-5, atol=1e-6)


def _get_float_dtype(layer: nn.Module) -> torch.dtype:
    return next(parameter.dtype for parameter in layer.parameters() if parameter.is_floating_point())


def _is_plain_lora(layer: Any) -> bool:
    return isinstance(layer, LoraLayer) and not layer.lora_variant and not any(layer.lora_bias.values())
