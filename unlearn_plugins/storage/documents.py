"""Reads and writes versioned JSON documents and JSON Lines files."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from unlearn_plugins.storage.integrity import add_content_digest, validate_content_digest
from unlearn_plugins.storage.schemas import FORMAT
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically, write_json
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import read_stored_json, validate_version

Document = dict[str, Any]


def read_document(path: Path, migrate: Callable[[Document], Document] = dict) -> Document:
    """`migrate` converts a format 1 document in memory. The file is never rewritten."""
    stored = read_stored_json(path)
    if isinstance(stored, dict) and stored.get("format") == 1:
        try:
            return migrate(stored) | {"format": FORMAT}
        except (AttributeError, KeyError, TypeError) as error:
            raise UnlearnError(f"{path} is damaged: {error!r}.") from error
    return validate_content_digest(validate_version(stored, path, FORMAT), path)


def write_document(path: Path, content: Document) -> None:
    # The round trip turns integer keys into strings, as the reader will see them.
    write_json(path, add_content_digest(json.loads(json.dumps({**content, "format": FORMAT}))))


def read_records(path: Path) -> list[Document]:
    """A missing file has no records."""
    try:
        return decode_records(path.read_bytes()) if path.exists() else []
    except ValueError as error:
        raise UnlearnError(f"{path} is damaged: {error}.") from error


def decode_records(content: bytes) -> list[Document]:
    return [json.loads(line) for line in content.splitlines() if line]


def encode_records(records: Iterable[Document]) -> bytes:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode(
        errors="backslashreplace"
    )


def write_files(directory: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes_atomically(directory / name, content)
