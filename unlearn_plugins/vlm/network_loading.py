"""Loads a vision-language network, and merges an adapter that is stored beside its weights."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from peft.tuners.lora import LoraLayer
from safetensors import safe_open

from unlearn_plugins.runtime.checkpoint_files import (
    ADAPTER_CONFIG,
    find_embedded_adapter,
    find_weight_files,
    read_config,
)
from unlearn_plugins.runtime.checkpoint_loading import load_network
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.adapter import attach_adapter
from unlearn_plugins.vlm.adapter_keys import map_legacy_keys


def load_merged_network(network_class: Any, directory: Path, config: Any, dtype: Any, **settings: Any) -> Any:
    """Load a model through `load_network`, and merge any adapter that is stored beside its weights."""
    stored_quantization = getattr(config, "quantization_config", None)
    adapter_files = find_embedded_adapter(directory)
    if adapter_files and (stored_quantization or settings.get("quantization_config")):
        raise UnlearnError(f"{adapter_files[1]} cannot be merged into quantized weights. Save the merged model first.")
    if stored_quantization and stored_quantization.get("load_in_4bit"):
        stored_quantization["bnb_4bit_compute_dtype"] = dtype
    network = load_network(network_class, directory, skip_adapter=True, config=config, dtype=dtype, **settings)
    if stored_quantization:  # Transformers leaves some of the unquantized tensors in their stored dtype.
        for parameter in network.parameters():
            if parameter.is_floating_point() and not hasattr(parameter, "quant_state"):
                parameter.data = parameter.data.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    for layer in network.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):  # bitsandbytes would repack it in a form that cannot train.
            layer.support_avx512bf16_for_cpu = False
    if not adapter_files:
        return network
    adapted = attach_adapter(network, directory)
    _validate_not_merged(adapted, directory)
    return adapted.merge_and_unload().requires_grad_()


@torch.no_grad()
def _validate_not_merged(adapted: Any, directory: Path) -> None:
    """Raise if the weights in `directory` already include the adapter that is stored beside them.

    Merged and base weights have the same file names, so this is detected only if the base model is on this machine.
    """
    network = adapted.get_base_model()
    layers = {f"{name}.weight": layer for name, layer in network.named_modules() if isinstance(layer, LoraLayer)}
    for path in _find_base_weight_files(directory):
        with safe_open(path, "pt") as file:
            for key, name in map_legacy_keys(network, file.offset_keys()).items():
                if name not in layers:
                    continue
                layer: Any = layers[name]
                weight, base_weight = layer.get_base_layer().weight, file.get_tensor(key)
                if weight.shape != base_weight.shape or not (update := layer.get_delta_weight("default")).any():
                    continue
                difference = weight.float() - base_weight.to(weight).float()
                if (difference - update).norm() < difference.norm():
                    raise UnlearnError(
                        f"The weights of {directory} already include the adapter beside them, which would be applied "
                        "twice. Move adapter_config.json and the adapter's weights to another directory."
                    )
                return


def _find_base_weight_files(adapter_directory: Path) -> list[Path]:
    name = read_config(adapter_directory / ADAPTER_CONFIG).get("base_model_name_or_path")
    if not name:
        return []
    directories = [Path(name), adapter_directory.parent / name]
    with suppress(ValueError):  # Not a valid repository name.
        if isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
            directories.append(Path(cached).parent)
    for directory in directories:
        with suppress(UnlearnError):
            return [path for path in find_weight_files(directory)[0] if path.suffix == ".safetensors"]
    return []
