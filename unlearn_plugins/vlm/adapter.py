"""Adds a LoRA adapter to a model, and applies a saved one."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from unlearn_plugins.config.schema import Lora
from unlearn_plugins.runtime.checkpoint_files import find_adapter_weights
from unlearn_plugins.runtime.checkpoint_loading import explain_errors, read_tensors
from unlearn_plugins.runtime.kernels.fused_lora import fuse_adapters
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.adapter_keys import ADAPTER_KEY_PREFIX, map_legacy_keys, update_config_paths
from unlearn_plugins.vlm.family import ModelFamily
from unlearn_plugins.vlm.features import FrozenParts, register_tower_states_hook
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.used_tokens import register_used_tokens_hooks

_STAGING_DEVICE = "cpu"  # PEFT would load every rank's copy onto the first GPU.
_MAX_ERROR_LENGTH = 400  # PEFT lists every key that does not match.

type AdapterFactors = Mapping[str, tuple[Tensor, Tensor]]
"""By module path, the `(up, down)` matrices whose product is added to a linear layer's weight."""


def get_frozen_parts(lora: Lora) -> FrozenParts:
    if lora.vision_tower:
        return FrozenParts.NONE
    return FrozenParts.TOWER if lora.projector else FrozenParts.ALL


def register_training_hooks(model: VisionLanguageModel) -> None:
    if model.family and model.frozen_parts is FrozenParts.TOWER:
        register_tower_states_hook(model.network, model.family)
    if model.family and model.family.text_blocks:
        register_used_tokens_hooks(model.network.get_submodule(model.family.text_blocks))


def add_adapter(
    model: VisionLanguageModel, lora: Lora, factors: AdapterFactors | None = None, *, will_be_partitioned: bool = False
) -> Any:
    """With `factors`, the adapter starts from them and has no dropout, and only the `down` matrices train."""
    register_training_hooks(model)
    if factors:
        ranks = {path: len(down) for path, (_, down) in factors.items()}
        config = LoraConfig(target_modules=list(factors), rank_pattern=ranks, alpha_pattern=ranks)
    else:
        pattern = build_target_pattern(model.network, model.family, lora)
        config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=pattern)
    config.revision = model.revision
    adapted: Any = get_peft_model(model.network, config)
    for path, (up, down) in (factors or {}).items():
        _set_factors(model.network.get_submodule(path), up, down)
    adapted.load_adapter = partial(adapted.load_adapter, torch_device=_STAGING_DEVICE)  # The trainer resumes with it.
    if not will_be_partitioned:
        fuse_adapters(adapted)
    return adapted


@torch.no_grad()
def _set_factors(layer: Any, up: Tensor, down: Tensor) -> None:
    layer.lora_A["default"].weight.copy_(down)
    layer.lora_B["default"].weight.copy_(up).requires_grad_(False)
    layer.frozen_peft_weight_names = {"default": ("lora_B",)}  # Otherwise `disable_adapter` unfreezes it on exit.


def list_trained_parts(network: Any, family: ModelFamily | None, lora: Lora) -> list[Any]:
    if family is None:
        return [network.get_decoder()]
    is_trained_by_path = {
        family.language_model: True,
        family.projector: lora.projector,
        family.vision_tower: lora.vision_tower,
    }
    return [network.get_submodule(path) for path, is_trained in is_trained_by_path.items() if is_trained]


def build_target_pattern(network: Any, family: ModelFamily | None, lora: Lora) -> str:
    """Return a regex of full module paths, since `q_proj` alone also matches the vision tower."""
    parts = list_trained_parts(network, family, lora)
    layers = {layer for part in parts for layer in part.modules() if isinstance(layer, torch.nn.Linear)}
    layers.discard(network.get_output_embeddings())
    names = (re.escape(name) for name, layer in network.named_modules() if layer in layers)
    return "|".join(dict.fromkeys(re.sub(r"(?<=\.)\d+(?=\\\.)", r"\\d+", name) for name in names))


def read_adapter(network: Any, directory: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return an adapter's tensors by their current keys, and the mapping from its stored keys to those."""
    stored = read_tensors(find_adapter_weights(directory))
    tensors = {key.removeprefix(ADAPTER_KEY_PREFIX): tensor for key, tensor in stored.items()}
    key_mapping = map_legacy_keys(network, tensors)
    return {key_mapping[key]: tensor for key, tensor in tensors.items()}, key_mapping


def attach_adapter(network: Any, artifact: Path, **settings: Any) -> Any:
    if getattr(network, "_hf_peft_config_loaded", False):  # PEFT would overwrite that adapter.
        raise UnlearnError(f"{network.name_or_path} was loaded with an adapter. Merge it before applying {artifact}.")
    tensors, key_mapping = read_adapter(network, artifact)
    with explain_errors(f"{artifact / 'adapter_config.json'} is not usable"):
        config = PeftConfig.from_pretrained(str(artifact))
    if any(stored_key != key for stored_key, key in key_mapping.items()):
        update_config_paths(config, network, key_mapping)
        settings["key_mapping"] = {"^.+$": lambda match: key_mapping[match[0]]}
    _resize_embeddings(network, tensors)
    try:
        # Unless it is strict, PEFT only warns about an adapter for other layers, and the model stays unchanged.
        return PeftModel.from_pretrained(
            network, artifact, config=config, torch_device=_STAGING_DEVICE, strict_adapter_check="error", **settings
        )
    except torch.OutOfMemoryError:
        raise
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
        raise UnlearnError(
            f"The adapter in {artifact} is incomplete, or does not fit {network.name_or_path}. {cause}"
        ) from error


def _resize_embeddings(network: Any, tensors: dict[str, Tensor]) -> None:
    """An adapter that was trained with added tokens stores the full embedding matrix."""
    embeddings = network.get_input_embeddings()
    path = next(name for name, module in network.named_modules() if module is embeddings)
    stored = tensors.get(f"{path}.weight", tensors.get(f"{path}.base_layer.weight"))
    if stored is not None and len(stored) != embeddings.num_embeddings:
        network.resize_token_embeddings(len(stored), mean_resizing=False)


def load_adapter(network: Any, artifact: Path) -> Any:
    adapted = attach_adapter(network, artifact, autocast_adapter_dtype=False)  # The dtype that training computed in.
    return merge_if_lossless(adapted)


def merge_if_lossless(adapted: Any) -> Any:
    """Merge a float32 adapter, to speed up generation. In 16 or 4 bits, rounding would erase a small update."""
    network = adapted.get_base_model()
    if network.dtype != torch.float32 or getattr(network, "is_quantized", False):
        return adapted
    for layer in adapted.modules():
        if isinstance(layer, LoraLayer):  # PEFT merges in place, and a sweep's other runs share these weights.
            weight: Any = layer.get_base_layer().weight
            weight.data = weight.data.clone()
    return adapted.merge_and_unload()
