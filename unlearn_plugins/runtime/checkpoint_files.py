"""Finds and validates the files of a Transformers, diffusers or PEFT checkpoint, without importing torch."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import is_zipfile

lazy from safetensors import SafetensorError, safe_open

from unlearn_plugins.utils.errors import UnlearnError

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
TRANSFORMERS_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
DIFFUSERS_WEIGHTS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
VARIANTS = (None, "fp32", "fp16", "bf16")
TRAINER_STATE_PATTERNS = ("training_args*", "optimizer*", "scheduler*", "scaler*", "rng_state*", "random_states*")

_CONFIG_PATTERNS = ("config.json", "*_config.json", "tokenizer.json", "vocab.json", "*_tokens*.json", "chat_*.json")
_TEXT_PATTERNS = ("*.model", "merges.txt", "vocab.txt", "chat_template.jinja")
_LFS_POINTER = b"version https://git-lfs."
_PICKLE_MARKER = b"\x80"


def read_config(path: Path) -> dict[str, Any]:
    """Read a JSON object as the Hugging Face libraries do, in UTF-8 without a byte order mark."""
    _check_downloaded(path)
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
    except (RecursionError, ValueError) as error:
        raise UnlearnError(f"{path} is damaged: {error}.") from error
    if not isinstance(config, dict):
        raise UnlearnError(f"{path} is damaged: it must contain a JSON object.")
    return config


def check_config_files(directory: Path) -> None:
    """Transformers names no file in most parse errors, and ignores a damaged generation_config.json."""
    for path in _list_files(directory):
        if _matches_any_pattern(path, _CONFIG_PATTERNS):
            read_config(path)
        elif _matches_any_pattern(path, _TEXT_PATTERNS):
            _check_downloaded(path)


def check_weight_file(path: Path) -> None:
    """Validate the header and the length of a safetensors or `torch.save` file. No tensor is read."""
    header = _check_downloaded(path)
    if path.suffix == ".safetensors":
        try:
            with safe_open(path, "numpy"):
                pass
        except SafetensorError as error:
            raise UnlearnError(f"{path} is damaged or truncated: {error}.") from error
    elif not (header.startswith(_PICKLE_MARKER) or is_zipfile(path)):
        raise UnlearnError(f"{path} is damaged or truncated: it is not a complete PyTorch file.")


def list_weight_names(names: tuple[str, ...]) -> Iterator[tuple[str | None, str, str]]:
    """Yield each variant, single file name and shard index name, in order of precedence."""
    for variant in VARIANTS:
        infix = f".{variant}" if variant else ""
        for name in names:
            yield variant, f"{Path(name).stem}{infix}{Path(name).suffix}", f"{name}.index{infix}.json"


def read_shard_names(index: Path) -> list[str]:
    weight_map = read_config(index).get("weight_map")
    if not (weight_map and isinstance(weight_map, dict) and all(isinstance(name, str) for name in weight_map.values())):
        raise UnlearnError(f"{index} is damaged: weight_map must map tensor names to file names.")
    return sorted(set(weight_map.values()))


def find_weight_files(directory: Path, names: tuple[str, ...] = TRANSFORMERS_WEIGHTS) -> tuple[list[Path], str | None]:
    """Return the validated files that `from_pretrained` reads from `directory`, and their `variant`."""
    for variant, single_name, index_name in list_weight_names(names):
        single, index = directory / single_name, directory / index_name
        shards = [directory / name for name in read_shard_names(index)] if index.exists() else []
        # Saving again in one directory leaves the earlier single file, or the earlier index without its shards.
        if single.exists() and shards and shards != [single] and all(shard.exists() for shard in shards):
            raise UnlearnError(
                f"{directory} has two checkpoints: {single_name}, and the shards of {index_name}. Remove the stale one."
            )
        if files := [single] if single.exists() else shards:
            for path in files:
                check_weight_file(path)
            return files, variant
    if (directory / ADAPTER_CONFIG).exists():
        base_model = read_config(directory / ADAPTER_CONFIG).get("base_model_name_or_path") or "its base model"
        raise UnlearnError(
            f"{directory} has a PEFT adapter for {base_model}, and no model weights. "
            "Merge the adapter into that model, or score it with recipe=eval.yaml and options.adapter."
        )
    raise UnlearnError(f"{directory} has no {' or '.join(names)}, and no index of shards.")


def find_adapter_weights(directory: Path) -> Path:
    for name in ADAPTER_WEIGHTS:
        if (directory / name).exists():
            return directory / name
    raise UnlearnError(f"{directory} has no {' or '.join(ADAPTER_WEIGHTS)}.")


def find_adapter_files(directory: Path, ignored_patterns: Collection[str] = ()) -> list[Path]:
    """Return the config and the weights of a PEFT adapter. Weight files that PEFT would ignore are an error."""
    if not (directory / ADAPTER_CONFIG).exists():
        raise UnlearnError(f"{directory} has no {ADAPTER_CONFIG}.")
    if read_config(directory / ADAPTER_CONFIG).get("num_virtual_tokens"):
        raise UnlearnError(f"{directory} has a prompt-tuning adapter. Only one that changes weights can be loaded.")
    check_weight_file(weights := find_adapter_weights(directory))
    known_patterns = (*ADAPTER_WEIGHTS, *TRAINER_STATE_PATTERNS, *ignored_patterns)
    for path in _list_files(directory):
        if path.suffix in WEIGHT_SUFFIXES and not _matches_any_pattern(path, known_patterns):
            raise UnlearnError(
                f"{path} has weights that PEFT does not load with the adapter. "
                "Merge both into a full model and use that, or remove the file if it is unrelated."
            )
    return [directory / ADAPTER_CONFIG, weights]


def find_embedded_adapter(directory: Path) -> list[Path]:
    """Return the files of an adapter that is stored beside full weights, or an empty list."""
    if not any((directory / name).exists() for name in (ADAPTER_CONFIG, *ADAPTER_WEIGHTS)):
        return []
    return find_adapter_files(directory, ("model[.-]*", "pytorch_model[.-]*", "diffusion_pytorch_model[.-]*"))


@contextmanager
def link_directory(directory: Path, excluded_names: Collection[str]) -> Iterator[Path]:
    """Yield a temporary directory with symbolic links to the other entries of `directory`."""
    with TemporaryDirectory() as temporary:
        for path in directory.iterdir():
            if path.name not in excluded_names:
                Path(temporary, path.name).symlink_to(path.absolute(), path.is_dir())
        yield Path(temporary)


def _list_files(directory: Path) -> list[Path]:
    """Hidden files are skipped: macOS writes a `._` file beside each file on some file systems."""
    return sorted(path for path in directory.iterdir() if not path.is_dir() and not path.name.startswith("."))


def _matches_any_pattern(path: Path, patterns: Collection[str]) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns)


def _check_downloaded(path: Path) -> bytes:
    """Raise if `path` is unreadable or a Git LFS pointer. Return its first bytes."""
    try:
        with path.open("rb") as file:
            header = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise UnlearnError(f"Cannot read {path}: {error.strerror}.") from error
    if header == _LFS_POINTER:
        raise UnlearnError(f"{path} is a Git LFS pointer. Download its content with `git lfs pull`.")
    return header
