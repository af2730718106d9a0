"""Attaches the question-answer pairs of the `train.questions` file to training images."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from unlearn_plugins.config.schema import Columns
from unlearn_plugins.datasets.columns import (
    create_missing_column_error,
    find_columns,
    has_column,
    has_pairs,
    report_unused_columns,
)
from unlearn_plugins.datasets.conversations import extract_pairs
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.image_cells import ImageReference, fold_path, get_image_sources
from unlearn_plugins.datasets.images import ImageSource, LabelledImage
from unlearn_plugins.datasets.tables import Table
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by


def select_pair_columns(table: Table, settings: Columns) -> dict[str, str]:
    """Returns the `settings`, by role, that name a column of `table`. The others apply to the manifest."""
    names = {role: getattr(settings, role) for role in ("image", "question", "answer")}
    return {role: name for role, name in names.items() if has_column(table, name)}


def attach_pairs(
    table: Table,
    settings: Columns,
    train: Sequence[LabelledImage],
    test: Sequence[LabelledImage],
    validation_report: ValidationReport,
) -> list[LabelledImage]:
    """Returns `train` with the pairs of `table` appended to their images."""
    disabled_roles = dict.fromkeys(["concept", "domain", "subject", "split"])
    columns = find_columns(
        table, Columns.model_validate(disabled_roles | select_pair_columns(table, settings)), validation_report
    )
    if not has_pairs(columns):
        raise UnlearnError(f"{table.name} needs question and answer columns, or conversations or messages.")
    finder, train_paths = _ImageFinder(Path(table.name).parent, [*train, *test]), {image.path for image in train}
    pairs, has_images = defaultdict[Path, list[tuple[str, str]]](list), "image" in columns
    for row_location, row in table.iterate_rows(list(columns.values())):
        cells, location = {role: row.get(column) for role, column in columns.items()}, f"{table.name}, {row_location}"
        try:
            sources = get_image_sources(cells)
            has_images |= bool(sources)
            if len(sources) != 1:
                validation_report.record_skipped(f"row(s) with {'several images' if sources else 'no image'}", location)
            elif (path := finder.find_path(sources[0])) in train_paths:
                pairs[path] += extract_pairs(cells, location, validation_report)
            else:
                validation_report.record_skipped("row(s) of pairs about test images", location)
        except UnlearnError as error:
            validation_report.problems.append(f"{location}: {error}")
    if not has_images:
        raise create_missing_column_error(table, "image")
    if not (any(pairs.values()) or validation_report.problems):
        raise UnlearnError(f"{table.name} has no pair about a training image.")
    report_unused_columns(table, columns, validation_report)
    return [
        replace(image, pairs=(*image.pairs, *pairs[image.path])) if image.path in pairs else image for image in train
    ]


class _ImageFinder:
    """Finds an image by its path relative to `directory`, by a suffix of its path, or by its digest."""

    def __init__(self, directory: Path, images: Sequence[LabelledImage]) -> None:
        parts = {image.path: _split_path(os.path.normpath(image.path)) for image in images}
        self._directory = directory
        self._index_by_suffix = cache(lambda length: group_by(parts, lambda path: _fold_parts(parts[path][-length:])))
        self._index_by_digest = cache(lambda: {image.digest: image.path for image in images})
        self._parts = parts

    def find_path(self, source: ImageReference) -> Path:
        if not isinstance(source, str):
            if path := self._index_by_digest().get(ImageSource(Path("in this row"), content=source).digest):
                return path
            raise UnlearnError("the embedded image is not among the data's images.")
        for suffix in (_split_path(os.path.normpath(self._directory / source)), _split_path(source)):
            matches = self._index_by_suffix(len(suffix)).get(_fold_parts(suffix), [])
            matches = [path for path in matches if self._parts[path][-len(suffix) :] == suffix] or matches
            if len(matches) > 1:
                raise UnlearnError(f"{source} could be {matches[0]} or {matches[1]}. Use a longer path.")
            if matches:
                return matches[0]
        raise UnlearnError(f"{source[:300]} is not among the data's images.")


def _split_path(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", path.replace("\\", "/"))).parts


def _fold_parts(parts: tuple[str, ...]) -> str:
    return fold_path("/".join(parts))
