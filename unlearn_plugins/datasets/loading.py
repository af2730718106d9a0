"""Reads a recipe's `data`, in any layout, as training and test images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unlearn_plugins.config.schema import SHAPES_DATA, Recipe
from unlearn_plugins.datasets.cells import parse_list
from unlearn_plugins.datasets.columns import create_column_matcher
from unlearn_plugins.datasets.concept_names import approximate_inflections, infer_domain, normalize_name
from unlearn_plugins.datasets.custom_domains import read_domain_config
from unlearn_plugins.datasets.directories import DIRECTORY_LAYOUT, read_directory
from unlearn_plugins.datasets.domains import DomainConfig
from unlearn_plugins.datasets.entries import Entry, ValidationReport
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.labels import split_label_lists
from unlearn_plugins.datasets.manifests import ManifestOptions, read_manifest
from unlearn_plugins.datasets.pairs import attach_pairs, select_pair_columns
from unlearn_plugins.datasets.seeded_split import make_seeded_split
from unlearn_plugins.datasets.shapes import get_shapes_directory
from unlearn_plugins.datasets.split import Split, split_images
from unlearn_plugins.datasets.tables import is_saved_dataset, load_hub_dataset, read_table, wrap_dataset
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.grouping import group_by

_CLASS_CODE = re.compile(r"[a-z]?\d+")


@dataclass(frozen=True, eq=False)
class ImageDataset:
    train: list[LabelledImage]
    test: list[LabelledImage]
    """`train` and `test` are sorted by name."""
    domain_config: DomainConfig
    validation_report: ValidationReport


def get_source_key(recipe: Recipe) -> tuple[object, ...]:
    """Returns a cache key of all settings that `read_data` depends on."""
    return recipe.data, recipe.dataset, recipe.columns, recipe.train.questions, recipe.cache.directory


def read_image_dataset(recipe: Recipe) -> ImageDataset:
    """Decodes no image. Row errors are collected in `validation_report`, so that all of them can be listed."""
    domain_config, validation_report = read_domain_config(recipe.dataset), ValidationReport()
    options, pair_table = ManifestOptions(recipe.columns, domain_config.domains), None
    if isinstance(recipe.train.questions, Path):
        pair_table = read_table(recipe.train.questions, create_column_matcher(recipe.columns), validation_report)
        options = options._replace(optional_roles=select_pair_columns(pair_table, recipe.columns))
    entries = _expand_label_lists(_read_entries(recipe, options, validation_report), validation_report)
    entries = _remove_unknown_domains(entries, domain_config, validation_report)
    if not entries:
        if validation_report.problems:
            return ImageDataset([], [], domain_config, validation_report)
        message = (
            f"{recipe.data} holds no labelled images. Use the layout {DIRECTORY_LAYOUT}, or set data to a manifest."
        )
        raise UnlearnError(" ".join([message, *validation_report.get_notes()]))
    domain = _get_default_domain(recipe, entries, domain_config)
    entries_by_split = group_by(entries, lambda entry: entry.split if recipe.columns.split else "")
    del entries

    def pop_images(split: str | None) -> list[LabelledImage]:
        return _create_images(entries_by_split.pop(split, []), domain, domain_config) if split is not None else []

    if len(entries_by_split) == 1 and "test" not in entries_by_split:
        train, test = make_seeded_split(pop_images(next(iter(entries_by_split))), recipe.dataset, validation_report)
    else:
        train, test = (
            pop_images("train"),
            pop_images(next((name for name in ("test", "validation") if name in entries_by_split), None)),
        )
        if not test:
            train, test = make_seeded_split(train, recipe.dataset, validation_report)
    for split, unused_entries in entries_by_split.items():
        for entry in unused_entries:
            validation_report.record_skipped(
                f"image(s) of the split {split!r}" if split else "image(s) that are in no split", entry.name
            )
    if pair_table:
        train = attach_pairs(pair_table, recipe.columns, train, test, validation_report)
    if recipe.train.questions == "endpoint":
        train = _remove_pairs(train, "image(s), as train.questions=endpoint", validation_report)
    test = _remove_pairs(test, "test image(s)", validation_report)
    concepts = {image.concept for image in (*train, *test)}
    _report_unused_synonyms(domain_config, concepts, validation_report)
    if codes := sorted(filter(_CLASS_CODE.fullmatch, concepts)):
        validation_report.notes.append(
            f"The concept {codes[0]!r} is a class code, and questions need a class name. Rename it."
        )
    return ImageDataset(train, test, domain_config, validation_report)


def split_dataset(
    data: ImageDataset,
    needs_training_data: bool,
    forget: Sequence[str],
    max_test_count: int | None,
    with_other_domains: bool,
) -> tuple[Split, Split]:
    """Returns a run's training and test splits. Without `needs_training_data`, the training split is empty."""
    if needs_training_data and not data.train:
        raise UnlearnError("The data has no training images. To split its test images, set columns.split=null.")
    return split_images(
        data.train if needs_training_data else [], data.test, forget, max_test_count, with_other_domains
    )


def _read_entries(recipe: Recipe, options: ManifestOptions, validation_report: ValidationReport) -> list[Entry]:
    path = get_shapes_directory(recipe.cache.directory) if recipe.data == SHAPES_DATA else Path(recipe.data)
    if path.is_absolute():
        if path.is_file():
            table = read_table(path, create_column_matcher(recipe.columns), validation_report)
            return read_manifest(table, path.parent, options, validation_report)
        if not path.is_dir():
            raise UnlearnError(f"The data directory or file {path} does not exist.")
        entries = read_directory(path, recipe, options, validation_report)
        # A downloaded Hub data set's only image file may belong to its README.
        if validation_report.problems or len({entry.concept for entry in entries}) > 1 or not _is_hub_dataset(path):
            return entries
        validation_report.clear_notes()
    splits = load_hub_dataset("data", recipe.data, name=recipe.dataset.config)
    tables = {split: wrap_dataset(rows, f"{recipe.data} ({split})", path) for split, rows in splits.items()}
    return [
        entry
        for split, table in tables.items()
        for entry in read_manifest(table, path, options, validation_report, split, len(tables) == 1)
    ]


def _is_hub_dataset(directory: Path) -> bool:
    return is_saved_dataset(directory) or any(path.stem != "metadata" for path in directory.rglob("*.parquet"))


def _get_default_domain(recipe: Recipe, entries: list[Entry], domain_config: DomainConfig) -> str:
    if recipe.dataset.domain:
        return normalize_name(recipe.dataset.domain)
    if (data_name := normalize_name(Path(recipe.data).name)) in domain_config.domains:
        return data_name
    return infer_domain({entry.concept for entry in entries if not entry.domain})


def _expand_label_lists(entries: list[Entry], validation_report: ValidationReport) -> list[Entry]:
    """Creates one entry per label of a cell such as "hat, banana"."""
    labels = {entry.concept for entry in entries}
    label_lists = split_label_lists(labels)
    for label in sorted(labels):
        if len(label_lists.get(label, ())) > 1:
            validation_report.count_change("Read {} distinct label(s) as lists of concepts", repr(label))
        elif ", " in label:
            validation_report.count_change(
                "Read {} label(s) as synonyms of one concept (`;` separates concepts)", repr(label)
            )
    expanded = []
    for entry in entries:
        if entry.concept not in label_lists:
            expanded.append(entry)
        elif concepts := parse_list(label_lists[entry.concept]):
            expanded += [entry._replace(concept=concept) for concept in concepts]
        else:
            validation_report.record_skipped("row(s) with no label", entry.name)
    return expanded


def _remove_unknown_domains(
    entries: list[Entry], domain_config: DomainConfig, validation_report: ValidationReport
) -> list[Entry]:
    domains = {entry.domain for entry in entries if entry.domain}
    errors = {
        name: make_unknown_name_error("domain", name, domain_config.domains)
        for name in domains - domain_config.domains.keys()
    }
    hint = "To add a domain, list it in a dataset.domains file. To ignore a column, set columns.domain=null."
    validation_report.problems += [
        f"{entry.directory / entry.name}: {errors[entry.domain]} {hint}" for entry in entries if entry.domain in errors
    ]
    return [entry for entry in entries if entry.domain not in errors]


def _create_images(entries: list[Entry], domain: str, domain_config: DomainConfig) -> list[LabelledImage]:
    """Merges the entries that have the same image and label, and concatenates their pairs."""
    images: list[LabelledImage] = []
    previous_identity = None
    for entry in sorted(entries, key=lambda item: (item.name, item.domain, item.concept, item.subject)):
        identity = (entry.name, entry.domain or domain, entry.concept, entry.subject)
        if identity == previous_identity:
            images[-1] = replace(images[-1], pairs=images[-1].pairs + entry.pairs)
        else:
            path = entry.directory / entry.name
            images.append(LabelledImage(path, *identity, entry.pairs, domain_config, content=entry.content))
        previous_identity = identity
    return images


def _remove_pairs(
    images: list[LabelledImage], description: str, validation_report: ValidationReport
) -> list[LabelledImage]:
    for image in images:
        if image.pairs:
            validation_report.count_change(f"Skipped the pairs of {{}} {description}", image.name)
    return [replace(image, pairs=()) if image.pairs else image for image in images]


def _report_unused_synonyms(
    domain_config: DomainConfig, concepts: set[str], validation_report: ValidationReport
) -> None:
    inflections = {form for concept in concepts for form in approximate_inflections(concept)}
    for _, names, _ in domain_config.synonyms:
        if inflections.isdisjoint(names):
            validation_report.record_skipped("line(s) of synonyms for a concept that the data lacks", ", ".join(names))
