"""Digests of files and settings, for cache keys, seeds and the identity of a run."""

import hashlib
import json
from pathlib import Path
from typing import Any

import xxhash


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def compute_fingerprint(*values: Any) -> str:
    """Returns a digest of JSON-serializable `values` that is the same in every process."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def derive_seed(*values: object) -> int:
    return int(compute_fingerprint(*values)[:15], 16)


def compute_weights_fingerprint(directory: Path) -> str:
    """Identifies a Transformers model by its config and weight files."""
    adapter = sorted([*directory.glob("adapter_config.json"), *directory.glob("adapter_model.*")])
    weights = sorted({*directory.glob("*.safetensors")} - {*adapter}) or sorted(directory.glob("*.bin"))
    return compute_fingerprint([file_digest(path) for path in [directory / "config.json", *weights, *adapter]])


def compute_pipeline_fingerprint(directory: Path) -> str:
    """Identifies a diffusers pipeline by the files of the components that generate images."""
    components = ("scheduler", "text_encoder", "tokenizer", "unet", "vae")
    return compute_fingerprint(
        [file_digest(path) for component in components for path in _list_component_files(directory / component)]
    )


def _list_component_files(directory: Path) -> list[Path]:
    """Variant files, such as model.fp16.safetensors, and .bin files count only if they are the ones loaded."""
    paths = sorted(directory.glob("*"))
    files = [path for path in paths if path.suffixes in ([".json"], [".safetensors"], [".txt"])]
    if any(path.suffix == ".safetensors" for path in files):
        return files
    return files + [path for path in paths if path.suffix in (".safetensors", ".bin")]


def compute_mtime_fingerprint(name: str) -> str:
    """Hashes `name` and the modification times of the files under it, if it is a directory. Reads no file."""
    return compute_fingerprint(name, [(str(path), path.stat().st_mtime_ns) for path in sorted(Path(name).rglob("*"))])
