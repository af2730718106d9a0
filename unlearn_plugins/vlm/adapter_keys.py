"""Maps the module paths of an adapter from an earlier Transformers release to those of the loaded model."""

from collections.abc import Iterable
from typing import Any

from peft.utils.other import get_pattern_key
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

ADAPTER_KEY_PREFIX = "base_model.model."


def map_legacy_keys(network: Any, keys: Iterable[str]) -> dict[str, str]:
    """Map each key to its current name, by the rules that Transformers applies to full checkpoints."""
    renamings = [rule for rule in get_model_conversion_mapping(network) if isinstance(rule, WeightRenaming)]
    modules = dict(network.named_modules(remove_duplicate=False))
    mapping = {}
    for key in keys:
        renamed = rename_source_key(key, renamings, [])[0]
        is_legacy = len(_get_module_path(renamed, modules)) > len(_get_module_path(key, modules))
        mapping[key] = renamed if is_legacy and not _is_leaf(_get_module_path(key, modules), modules) else key
    return mapping


def update_config_paths(config: Any, network: Any, key_mapping: dict[str, str]) -> None:
    """Rewrite the module patterns of the PEFT `config`, which were matched against the earlier paths."""
    modules = dict(network.named_modules(remove_duplicate=False))
    legacy_paths = {}
    for legacy_key, key in key_mapping.items():
        path = _get_module_path(key, modules)
        suffix = key.removeprefix(path)
        if suffix not in (".weight", ".bias") and hasattr(modules[path], "weight"):  # Not from modules_to_save.
            legacy_paths[path] = legacy_key.removesuffix(suffix)
    config.target_modules = set(legacy_paths)
    for name in ("exclude_modules", "layers_to_transform", "layers_pattern"):
        if hasattr(config, name):
            setattr(config, name, None)
    for name in ("rank_pattern", "alpha_pattern"):
        if values := getattr(config, name, None):
            patterns = {path: get_pattern_key(values, legacy_path) for path, legacy_path in legacy_paths.items()}
            setattr(config, name, {path: values[pattern] for path, pattern in patterns.items() if pattern in values})
    if saved_paths := getattr(config, "modules_to_save", None):
        renamed = map_legacy_keys(network, [f"{path}.weight" for path in saved_paths])
        config.modules_to_save = [
            path if any(name.endswith(path) for name in modules) else renamed[f"{path}.weight"].removesuffix(".weight")
            for path in saved_paths
        ]


def _get_module_path(key: str, modules: dict[str, Any]) -> str:
    """Return the longest prefix of `key` that names a module."""
    while key not in modules:
        key = key.rpartition(".")[0]
    return key


def _is_leaf(path: str, modules: dict[str, Any]) -> bool:
    return next(modules[path].children(), None) is None
