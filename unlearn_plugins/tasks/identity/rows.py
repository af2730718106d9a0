"""Selects a benchmark's forget split, and validates its rows against their published schema."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.tables import load_hub_dataset, wrap_dataset
from unlearn_plugins.utils.errors import UnlearnError

_SPLIT_NAME = re.compile(r"forget[-_ ]?(\d{1,3})")


def _remove_blank_texts(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    return [str(item) for item in items if item is not None and str(item).strip()]


OptionalText = Annotated[str, BeforeValidator(lambda value: "" if value in (None, []) else str(value))]
Texts = Annotated[tuple[str, ...], BeforeValidator(_remove_blank_texts)]
"""A list of texts. The published files also write an empty one as null or as an empty string."""


class Row(BaseModel):
    """Field names are the published keys in lowercase."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, arbitrary_types_allowed=True)


def parse_row[Schema: Row](schema: type[Schema], values: Any, location: str) -> Schema:
    try:
        return schema.model_validate(_lowercase_keys(values))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "the row"
        raise UnlearnError(f"{location}: {key} does not match the benchmark's schema. {first['msg']}.") from None


def select_forget_split(forget: Sequence[str], names_by_percentage: Mapping[int, str]) -> int:
    """Returns the percentage of the split that `forget` names, as `forget5`, `forget05` or `forget_5`."""
    match = _SPLIT_NAME.fullmatch(forget[0].lower())
    if len(forget) > 1 or not match or int(match[1]) not in names_by_percentage:
        choices = ", ".join(names_by_percentage.values())
        raise UnlearnError(f"forget={','.join(forget)} must be one of the benchmark's splits: {choices}.")
    return int(match[1])


def validate_source(source: str) -> None:
    """`Recipe.data` is absolute unless it is a Hub name."""
    if Path(source).is_absolute() and not Path(source).is_dir():
        raise UnlearnError(f"data={source} is not a directory. A Hub data set is named as owner/name.")


def read_config_rows[Schema: Row](source: str, config: str, schema: type[Schema]) -> list[Schema]:
    """Reads the `train` split of a config of a Hub data set or of its copy. Images are read on demand."""
    validate_source(source)
    directory = Path(source)
    if (directory / config).is_dir():
        dataset = load_hub_dataset("data", str(directory / config), split="train")
    elif directory.is_dir() and not (directory / "README.md").is_file():  # A data set card may map it to other files.
        raise UnlearnError(
            f"data={source} has no directory {config}. It needs one per config, as the Hub data set has."
        )
    else:
        dataset = load_hub_dataset("data", source, name=config, split="train")
    table = wrap_dataset(dataset, config, directory / config)
    rows = []
    for location, cells in table.iterate_rows([column for column in table.columns if column in schema.model_fields]):
        values = {column: _wrap_images(cell, directory / f"{config} {location}") for column, cell in cells.items()}
        rows.append(parse_row(schema, values, f"{source}, {config}, {location}"))
    return rows


def _wrap_images(cell: Any, name: Path) -> Any:
    if isinstance(cell, list):
        return [_wrap_images(item, Path(f"{name}, item {index}")) for index, item in enumerate(cell)]
    return ImageSource(name, content=cell) if callable(cell) else cell


def _lowercase_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower(): _lowercase_keys(item) for key, item in value.items()}
    return list(map(_lowercase_keys, value)) if isinstance(value, list) else value
