"""Digests that detect a damaged artifact, checkpoint or result."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from safetensors import SafetensorError, safe_open

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint, file_digest

_DIGEST_KEY = "digest"
_HEADER_LENGTH_BYTES, _CHUNK_BYTES = 8, 2**20


def compute_digests(directory: Path) -> dict[str, str]:
    """By path relative to `directory`."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): file_digest(path) for path in files}


def validate_digests(directory: Path, digests: Mapping[str, str], advice: str) -> None:
    for name, expected in digests.items():
        if not (path := directory / name).is_file():
            raise UnlearnError(f"{directory} is damaged: {name} is missing. {advice}")
        if file_digest(path) != expected:
            raise UnlearnError(f"{path} is damaged: its content does not match the stored digest. {advice}")


def validate_tensor_files(directory: Path, advice: str) -> None:
    """The checks that need no digest: each safetensors file parses, and its tensors are not all zero."""
    if (directory / "adapter_config.json").exists() and not (directory / "adapter_model.safetensors").exists():
        raise UnlearnError(f"{directory} is damaged: adapter_model.safetensors is missing. {advice}")
    for path in sorted(directory.glob("*.safetensors")):
        try:
            with safe_open(path, "numpy") as tensors:
                has_tensors = bool(tensors.keys())
        except SafetensorError as error:
            raise UnlearnError(f"{path} is damaged: {error}. {advice}") from error
        with path.open("rb") as file:
            file.seek(int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little"), 1)
            if has_tensors and not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(_CHUNK_BYTES), b"")):
                raise UnlearnError(f"{path} is damaged: all its tensors are zero. {advice}")


def validate_torch_checkpoint(path: Path) -> None:
    """`torch.save` stores a CRC-32 of each tensor, which `torch.load` does not verify."""
    try:
        with zipfile.ZipFile(path) as archive:
            is_damaged = archive.testzip() is not None
    except zipfile.BadZipFile:
        is_damaged = True
    if is_damaged:
        raise UnlearnError(f"The checkpoint {path} is damaged. Delete it to train from the start.")


def add_content_digest(content: dict[str, Any]) -> dict[str, Any]:
    """The digest covers the parsed JSON, so that a change of line ends or indentation is not damage."""
    return {**content, _DIGEST_KEY: compute_fingerprint(content)}


def validate_content_digest(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Returns `stored` without its digest."""
    content = {key: value for key, value in stored.items() if key != _DIGEST_KEY}
    if stored.get(_DIGEST_KEY) != compute_fingerprint(content):
        raise UnlearnError(f"{path} is damaged: its content does not match the stored digest.")
    return content
