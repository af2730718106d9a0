"""Loads a Transformers or diffusers network, and validates the presence, shape and finiteness of every tensor."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

from unlearn_plugins.runtime.checkpoint_files import (
    ADAPTER_CONFIG,
    DIFFUSERS_WEIGHTS,
    TRANSFORMERS_WEIGHTS,
    check_config_files,
    check_weight_file,
    find_embedded_adapter,
    find_weight_files,
    link_directory,
)
from unlearn_plugins.runtime.weight_checks import check_finite
from unlearn_plugins.utils.errors import UnlearnError


@contextmanager
def explain_errors(prefix: str) -> Iterator[None]:
    """Re-raise as `UnlearnError`. The libraries raise almost any exception type for a malformed file."""
    try:
        yield
    except MemoryError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = f"the key {error} is missing." if isinstance(error, KeyError) else error
        raise UnlearnError(f"{prefix}: {cause}") from error


def load_config(directory: Path) -> Any:
    """Return the Transformers config in `directory`."""
    with explain_errors(f"{directory / 'config.json'} is not usable"):
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
    config._attn_implementation = None  # A stored value can name a Hub kernel, which Transformers would download.
    if quantization := getattr(config, "quantization_config", None):
        method = quantization.get("quant_method", "bitsandbytes")
        if method != "bitsandbytes":  # Several of the others download kernels too.
            raise UnlearnError(
                f"{directory / 'config.json'} has quant_method={method}. Only bitsandbytes is supported."
            )
    return config


def load_network(
    network_class: Any,
    directory: Path,
    *,
    optional_prefixes: tuple[str, ...] = (),
    skip_adapter: bool = False,
    **settings: Any,
) -> Any:
    """Call `network_class.from_pretrained` with `settings`, and validate the files and the loaded tensors.

    Tensors whose names start with one of `optional_prefixes` may be missing. An adapter beside the weights is an
    error, unless the caller applies it and passes `skip_adapter`.
    """
    is_diffusers = network_class.__module__.startswith("diffusers.")
    check_config_files(directory)
    files, variant = find_weight_files(directory, DIFFUSERS_WEIGHTS if is_diffusers else TRANSFORMERS_WEIGHTS)
    if (adapter_files := find_embedded_adapter(directory)) and not skip_adapter:
        raise UnlearnError(f"{directory} has both full weights and {ADAPTER_CONFIG}. Merge or remove the adapter.")
    if not is_diffusers:
        settings |= {"config": settings.get("config") or load_config(directory), "trust_remote_code": False}
    with ExitStack() as stack:
        # Transformers would attach the adapter, and report only the adapter's missing tensors.
        source = stack.enter_context(link_directory(directory, [ADAPTER_CONFIG])) if adapter_files else directory
        stack.enter_context(_silence_load_report())
        stack.enter_context(explain_errors(f"{files[0] if len(files) == 1 else directory} cannot be loaded"))
        network, report = network_class.from_pretrained(
            source,
            variant=variant,
            use_safetensors=files[0].suffix == ".safetensors",
            ignore_mismatched_sizes=True,  # Reported below, with the tensor's name.
            output_loading_info=True,
            **settings,
        )
    _check_report(network, report, directory, optional_prefixes)
    check_finite(network.named_parameters(), directory)
    return network


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the finite tensors of a safetensors file or a `torch.save` state dict, on the CPU. No code is run."""
    check_weight_file(path)
    with explain_errors(f"{path} is damaged, or is not a state dict"):
        tensors = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    if not (isinstance(tensors, dict) and all(isinstance(tensor, Tensor) for tensor in tensors.values())):
        raise UnlearnError(f"{path} is not a state dict: it must map names to tensors.")
    check_finite(tensors.items(), path)
    return tensors


@contextmanager
def _silence_load_report() -> Iterator[None]:
    """The report lists unused heads, and says that missing tensors were initialized."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _check_report(network: Any, report: Mapping[str, Any], directory: Path, optional_prefixes: tuple[str, ...]) -> None:
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith(optional_prefixes)):
        raise UnlearnError(f"{directory} lacks the tensor {missing[0]} ({len(missing)} missing in total).")
    for name, stored_shape, expected_shape in sorted(report["mismatched_keys"]):
        raise UnlearnError(
            f"The tensor {name} of {directory} has shape {list(stored_shape)}, "
            f"and the model's config.json requires {list(expected_shape)}."
        )
    modules = dict(network.named_modules())
    for name in sorted(report["unexpected_keys"]):
        if _belongs_to_used_layer(name, modules):
            raise UnlearnError(f"{directory} has the tensor {name}, which the model's config.json leaves unused.")


def _belongs_to_used_layer(name: str, modules: Mapping[str, nn.Module]) -> bool:
    """True for an extra block, and for a bias, scale or adapter of a linear layer. False for an unused head."""
    while name not in modules:
        name = name.rpartition(".")[0]
    return isinstance(modules[name], nn.Linear | nn.ModuleList)
