"""Implements the `table` and `report` commands, and protects existing files from being overwritten."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

from unlearn_plugins.report.comparison import Comparison, compare_runs
from unlearn_plugins.report.data_formats import format_csv, format_json
from unlearn_plugins.report.gallery import ImageLoader
from unlearn_plugins.report.options import DEFAULT_PARTS, FORMATS, PARTS, POOLINGS
from unlearn_plugins.report.revivals import attach_revivals
from unlearn_plugins.report.runs import EvaluationChoice, Source, read_runs
from unlearn_plugins.report.text_formats import format_latex, format_markdown, format_terminal
from unlearn_plugins.storage.revival_directory import RevivalDirectory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.terminal import escape_control_characters
lazy from unlearn_plugins.report.page import format_html

_FORMATTERS = dict(zip(FORMATS, (format_terminal, format_markdown, format_csv, format_json, format_latex), strict=True))
REPORT_FILE = "report.html"
_FORMAT_BY_SUFFIX = {".txt": "terminal", ".md": "markdown", ".csv": "csv", ".json": "json", ".tex": "latex"}
_RUN_FILE_SUFFIXES = (".json", ".jsonl", ".yaml")
_GENERATOR_MARKER = b'<meta name="generator" content="unlearn-plugins">'
_HEADER_BYTES = 256
_EXPLICIT_REPORT_MARKER = b"<!-- Written by `unlearn report`. A sweep does not replace it. -->\n"


def write_table(
    sources: Sequence[Source],
    by: str = "domain",
    parts: Sequence[str] | None = None,
    format: str | None = None,
    target: Path | None = None,
    *,
    evaluation: EvaluationChoice = "latest",
    force: bool = False,
) -> str:
    """Returns the table, and saves it if there is a `target`."""
    if target and not format and target.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise UnlearnError(f"Give --format, or a file that ends in {', '.join(_FORMAT_BY_SUFFIX)}.")
    for kind, names, known in (("format", [format or "csv"], _FORMATTERS), ("part", parts or (), PARTS)):
        if unknown_names := [name for name in names if name not in known]:
            raise make_unknown_name_error(kind, unknown_names[0], known)
    format = format or (_FORMAT_BY_SUFFIX[target.suffix.lower()] if target else "terminal")
    comparisons, notes = _build_comparisons(sources, by, evaluation)
    text = _FORMATTERS[format](comparisons, parts or DEFAULT_PARTS)
    # In the other formats, a note on standard output would corrupt a piped file.
    for note in notes:
        print(escape_control_characters(note), file=sys.stdout if format == "terminal" else sys.stderr)
    if target:
        _save_table(target, text.encode("utf-8-sig" if format == "csv" else "utf-8"), force)  # Excel needs the BOM.
    return text


def write_report(
    sources: Sequence[Source],
    target: Path,
    by: str = "domain",
    images: ImageLoader | None = None,
    *,
    evaluation: EvaluationChoice = "latest",
    force: bool = False,
) -> None:
    if _has_content(target) and not _is_report(target):
        _check_overwrite(target, "a report", force)
    _write_file(target, _render_report(*_build_comparisons(sources, by, evaluation), images) + _EXPLICIT_REPORT_MARKER)


def write_sweep_report(sources: Sequence[Source], target: Path, images: ImageLoader) -> None:
    """Keeps any `target` that a sweep did not write."""
    if _has_content(target) and (not _is_report(target) or _EXPLICIT_REPORT_MARKER in target.read_bytes()):
        message = f"Kept {target}, which no sweep wrote. For a current report, run `unlearn report` on {target.parent}."
        print(escape_control_characters(message))
        return
    _write_file(target, _render_report(*_build_comparisons(sources, "domain", "latest"), images))


def _render_report(comparisons: list[Comparison], notes: list[str], images: ImageLoader | None) -> bytes:
    for note in notes:
        print(escape_control_characters(note), file=sys.stderr)
    return format_html(comparisons, notes, images).encode(errors="backslashreplace")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _GENERATOR_MARKER in file.read(_HEADER_BYTES)


def _save_table(target: Path, content: bytes, force: bool) -> None:
    """CSV has no comments, so a hidden file records the digest. It also detects the user's later edits."""
    digest, digest_path = hashlib.sha256(content).hexdigest().encode(), target.parent / f".{target.name}.unlearn"
    if _has_content(target):
        recorded_digest = digest_path.read_bytes() if digest_path.is_file() else None
        with target.open("rb") as file:
            current_digest = hashlib.file_digest(file, "sha256").hexdigest().encode()
        if current_digest not in (digest, recorded_digest):
            _check_overwrite(target, "an unedited table", force)
    _write_file(target, content)
    write_bytes_atomically(digest_path, digest)


def _has_content(target: Path) -> bool:
    if target.exists() and not target.is_file():
        raise UnlearnError(f"{target} is not a regular file. Choose another output.")
    return target.exists() and target.stat().st_size > 0


def _check_overwrite(target: Path, expected: str, force: bool) -> None:
    if target.suffix.lower() in _RUN_FILE_SUFFIXES and _contains_results(target.resolve().parent):
        raise UnlearnError(f"{target} belongs to a run. Choose another file.")
    if not force:
        raise UnlearnError(
            f"{target} exists and is not {expected} that unlearn wrote. Choose another file, or overwrite it with "
            "--force (force=True in Python)."
        )


def _build_comparisons(
    sources: Sequence[Source], by: str, evaluation: EvaluationChoice
) -> tuple[list[Comparison], list[str]]:
    if by not in POOLINGS:
        raise make_unknown_name_error("pooling", by, POOLINGS)
    runs, skipped_notes = read_runs(sources, evaluation)
    comparisons, notes = compare_runs(attach_revivals(runs, sources), by)
    return comparisons, skipped_notes + notes


def _contains_results(directory: Path) -> bool:
    return RunDirectory(directory).is_started or RevivalDirectory(directory).is_started


def _write_file(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    write_bytes_atomically(target.resolve(), content)  # Resolved, so that a symbolic link is preserved.
    print(escape_control_characters(f"Wrote {target}."))
