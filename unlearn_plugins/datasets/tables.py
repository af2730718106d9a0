"""Reads rows from CSV, JSON, JSON Lines and Parquet files, and from data sets of the `datasets` library."""

import glob
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

lazy import datasets
lazy import huggingface_hub.constants

from unlearn_plugins.datasets.csv_rows import find_header, parse_rows
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.json_rows import read_items
from unlearn_plugins.datasets.labels import split_label_lists
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import read_text

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_JSON_SUFFIXES, ".parquet")

Rows = Iterator[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    """The headings, normalized by `normalize_heading`."""
    iterate_rows: Callable[[Sequence[str]], Rows]
    """Yields each row's location, such as `line 3`, and its cells. An embedded image's cell is a callable."""
    typed_columns: dict[str, list[str]] = field(default_factory=dict)
    """Maps `image` and `concept` to the columns whose `datasets` feature type implies that role."""


def normalize_heading(heading: str) -> str:
    return "_".join(heading.lower().split())


def read_table(
    path: Path,
    is_known_column: Callable[[str], bool] = lambda _: False,
    validation_report: ValidationReport | None = None,
) -> Table:
    """`is_known_column` identifies the header. A malformed row is added to `validation_report`, or else raises."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise UnlearnError(f"{path} is not in a supported table format. Save it as CSV, JSON Lines or Parquet.")
    if not path.is_file():
        raise UnlearnError(f"The file {path} does not exist.")
    if suffix == ".parquet":
        try:
            return wrap_dataset(datasets.Dataset.from_parquet(glob.escape(str(path))), str(path), path.parent)
        except (ValueError, datasets.exceptions.DatasetsError) as error:
            raise UnlearnError(f"Cannot read {path} as Parquet: {error.__cause__ or error}") from error
    read_format = _read_json_table if suffix in _JSON_SUFFIXES else _read_csv_table
    return read_format(path, is_known_column, validation_report)


def is_saved_dataset(directory: Path) -> bool:
    """Whether `save_to_disk` of the `datasets` library wrote `directory`."""
    return any((directory / name).is_file() for name in ("dataset_dict.json", "state.json"))


def load_hub_dataset(key: str, name: str, /, **settings: Any) -> Any:
    """Loads a Hub data set or a local copy of one. `key` is the recipe key, for error messages."""
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would send `name` to a second server.
    try:
        if is_saved_dataset(Path(name)):
            saved_dataset = datasets.load_from_disk(name)
            splits = saved_dataset if isinstance(saved_dataset, dict) else {"train": saved_dataset}
            return splits[settings["split"]] if "split" in settings else splits
        return datasets.load_dataset(name, **settings)
    except (KeyError, OSError, RuntimeError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise UnlearnError(f"Cannot load {key}={name} as a directory or a Hub data set: {error}") from error


@contextmanager
def use_cached_datasets_only() -> Iterator[None]:
    """Within this context, a Hub data set that is not in the local cache fails to load."""
    with ExitStack() as stack:
        for settings in (datasets.config, huggingface_hub.constants):
            stack.callback(setattr, settings, "HF_HUB_OFFLINE", settings.HF_HUB_OFFLINE)
            vars(settings)["HF_HUB_OFFLINE"] = True
        yield


def wrap_dataset(data: Any, name: str, directory: Path) -> Table:
    """Wraps a memory-mapped `datasets.Dataset`. Embedded images are read on demand."""
    headings = {normalize_heading(heading): heading for heading in data.column_names}
    features = {column: data.features[heading] for column, heading in headings.items()}
    elements = {column: getattr(feature, "feature", feature) for column, feature in features.items()}
    images = [column for column, feature in features.items() if _is_embedded_image(feature)]
    image_lists = [column for column in elements if column not in images and _is_embedded_image(elements[column])]
    classes = {
        column: _parse_class_names(feature.names)
        for column, feature in elements.items()
        if isinstance(feature, datasets.ClassLabel)
    }

    def iterate_cells(column: str) -> Iterator[Any]:
        chunks = data.data.column(headings[column]).chunks
        if column in images or column in image_lists:
            scalars = enumerate(scalar for chunk in chunks for scalar in chunk)
            read_image = partial(_read_embedded_image, data, headings[column], directory)
            if column in images:
                return (partial(read_image, index) if _has_image(scalar) else None for index, scalar in scalars)
            return (
                [partial(read_image, index, item_index) for item_index, item in enumerate(scalar) if _has_image(item)]
                if scalar.is_valid
                else None
                for index, scalar in scalars
            )
        values = (value for chunk in chunks for value in chunk.to_pylist())
        return map(partial(_get_class_names, classes[column]), values) if column in classes else values

    def iterate_rows(columns: Sequence[str]) -> Rows:
        for index, row in enumerate(zip(*map(iterate_cells, columns), strict=True)):
            yield f"row {index}", dict(zip(columns, row, strict=True))

    return Table(name, list(headings), iterate_rows, {"image": images or image_lists, "concept": list(classes)})


def _is_embedded_image(feature: Any) -> bool:
    return (
        isinstance(feature, datasets.Image)
        or (isinstance(feature, dict) and "bytes" in feature)
        or getattr(feature, "dtype", "").endswith("binary")
    )


def _has_image(scalar: Any) -> bool:
    """Tests the Arrow `scalar` for an image without copying its bytes."""
    return scalar.is_valid and (not scalar.type.num_fields or any(value.is_valid for value in scalar.values()))


def _read_embedded_image(data: Any, heading: str, directory: Path, index: int, item_index: int | None = None) -> bytes:
    scalar = data.data.column(heading)[index]
    cell = (scalar if item_index is None else scalar[item_index]).as_py()
    if isinstance(cell, dict):
        return cell["bytes"] or (directory / (cell.get("path") or "")).read_bytes()
    return cell


def _parse_class_names(names: list[str]) -> list[list[str]]:
    """Returns each class's labels. Of a list of synonyms, such as "tench, Tinca tinca", only the first is kept."""
    label_lists = split_label_lists(set(names))
    return [label_lists.get(name, [name.partition(", ")[0]]) for name in names]


def _get_class_names(classes: list[list[str]], cell: Any) -> list[str]:
    """A data set marks a row that has no label with -1."""
    indices = cell if isinstance(cell, list) else [cell]
    return [name for index in indices if index is not None and index >= 0 for name in classes[index]]


def _report_row_error(path: Path, validation_report: ValidationReport | None, location: str, cause: str) -> None:
    if validation_report is None:
        raise UnlearnError(f"{path}, {location}: {cause}")
    validation_report.problems.append(f"{path}, {location}: {cause}")


def _read_csv_table(
    path: Path, is_known_column: Callable[[str], bool], validation_report: ValidationReport | None
) -> Table:
    header = find_header(text := read_text(path), is_known_column)
    columns = list(map(normalize_heading, header.cells))
    for line_number in header.title_line_numbers:
        if validation_report:
            validation_report.record_skipped("line(s) above the header", f"{path}, line {line_number}")

    def iterate_rows(_: Sequence[str]) -> Rows:
        for location, cells in parse_rows(text, header, partial(_report_row_error, path, validation_report)):
            is_repeated_header = all(
                len(cell) <= len(heading) and normalize_heading(cell) == normalize_heading(heading)
                for cell, heading in zip(cells, header.cells, strict=False)
            )
            if not (is_repeated_header and len(cells) >= len(columns) > 1):
                yield location, dict(zip(columns, cells, strict=False))

    return Table(str(path), columns, iterate_rows)


def _read_json_table(
    path: Path, is_known_column: Callable[[str], bool], validation_report: ValidationReport | None
) -> Table:
    report_error, rows = partial(_report_row_error, path, validation_report), []
    for location, item in read_items(path, is_known_column, report_error):
        if not isinstance(item, dict):
            report_error(location, 'expected an object, as in {"image": ...}.')
        elif len(row := {normalize_heading(key): value for key, value in item.items()}) < len(item):
            report_error(location, "two keys differ only in letter case or spaces. Keep one.")
        else:
            rows.append((location, row))
    if validation_report and not rows:
        validation_report.raise_first_problem()
    return Table(str(path), list(dict.fromkeys(column for _, row in rows for column in row)), lambda _: iter(rows))
