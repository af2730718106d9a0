"""`unlearn data check`: counts a data set's items, lists its errors, and measures the base model's accuracy on it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.table import Table

from unlearn_plugins.config.loading import resolve_recipe, validate_settings
from unlearn_plugins.config.schema import Diffusion, Recipe
from unlearn_plugins.config.settings import Overrides, Settings, parse_overrides
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.inspection import inspect_images
from unlearn_plugins.datasets.loading import ImageDataset, read_image_dataset, split_dataset
from unlearn_plugins.datasets.prompt_sets import read_prompt_set
from unlearn_plugins.datasets.questions import describe_exclusions
from unlearn_plugins.datasets.split import Label, Split, SplitItem, subsample_images
from unlearn_plugins.datasets.validation import make_validation_split
from unlearn_plugins.tasks.qa.base import FactTask
from unlearn_plugins.tasks.qa.data_check import check_facts
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.terminal import escape_control_characters, get_console, print_table, to_single_line
lazy from unlearn_plugins.core.metric import compute_estimates
lazy from unlearn_plugins.runtime.hardware import set_up_hardware
lazy from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
lazy from unlearn_plugins.tasks.concept_vqa.metrics import STANDARD_METRICS
lazy from unlearn_plugins.tasks.concept_vqa.probes import make_probes
lazy from unlearn_plugins.vlm.loading import load_model

UNSET = "none"
"""The value of `method` or `forget` if the user set none."""
_DEFAULT_IMAGES_PER_CONCEPT, _MAX_PRINTED_ROWS = 10, 200
_ACCURACY_HEADINGS = {"ira": "answers", "ira_g": "describes"}

type _Row = dict[str, Any]


@dataclass(frozen=True)
class DataCheck:
    concepts: list[_Row]
    """Each concept's domain, name, and counts of training items, test items and, for images, custom pairs."""
    problems: list[str]
    notes: list[str]
    knowledge: list[_Row] = field(default_factory=list)
    """With `ask`, the base model's accuracy on each concept, in direct questions and in descriptions."""


def check_data(source: str, overrides: Overrides, registry: PluginRegistry, *, decode: bool, ask: bool) -> DataCheck:
    """Prints each section of the result as soon as it is available."""
    layers = [parse_overrides(overrides), {"data": source}]
    recipe = _load_recipe(layers, registry)
    registry.load_files(recipe.plugins)
    method_type = None if recipe.method == UNSET else registry.get_method(recipe.method)
    if method_type.kind == "diffusion" if method_type else recipe.diffusion:
        if ask:
            raise UnlearnError("--ask needs a vision-language model, and this recipe is for a diffusion model.")
        return _check_prompts(recipe, layers, method_type, registry)
    if recipe.task and issubclass(task_type := registry.get_task(recipe.task), FactTask):
        if ask:
            raise UnlearnError(f"--ask needs labelled images, and task={recipe.task} has facts.")
        return _check_facts(task_type, recipe, registry, decode=decode)
    return _check_images(recipe, method_type, registry, decode=decode, ask=ask)


def _load_recipe(layers: list[Settings], registry: PluginRegistry, *, keep_default_forget: bool = False) -> Recipe:
    """A built-in preset's `forget` is for the preset's own data, so it becomes `UNSET` unless `keep_default_forget`."""
    defaults = {} if "recipe" in layers[0] else {"method": UNSET}
    with suppress(UnlearnError):  # The preset may have no `forget`. Any other error is raised again below.
        recipe, explicit_keys = resolve_recipe([defaults, *layers], registry.get_recipes())
        if keep_default_forget or "forget" in explicit_keys:
            return recipe
    return resolve_recipe([defaults, {"forget": UNSET}, *layers], registry.get_recipes()).recipe


def _check_prompts(
    recipe: Recipe, layers: list[Settings], method_type: type[Method] | None, registry: PluginRegistry
) -> DataCheck:
    """A prompt table is labelled by `forget`, so an unset `forget` takes the preset's value, as in a run."""
    report, concepts = ValidationReport(), []
    if recipe.forget == [UNSET]:
        recipe = _load_recipe(layers, registry, keep_default_forget=True)
        if recipe.forget == [UNSET]:
            raise UnlearnError("Checking prompts needs the concepts to forget. Pass forget=NAME.")
        report.notes.append(f"forget is not set, so the preset's forget={','.join(recipe.forget)} is checked.")
    with _collect_error(report):
        prompt_set = read_prompt_set(recipe.data, recipe.forget)
        report.notes += prompt_set.notes
        test_prompts = prompt_set.test + prompt_set.default_tests
        concepts = _count_by_concept(prompt_set.train, [prompt for prompt in test_prompts if prompt.concept])
        _print_counts(concepts, len(prompt_set.train), len(test_prompts), "prompts")
        train, _ = prompt_set.make_splits(recipe.forget, (recipe.diffusion or Diffusion()).prompts)
        _validate_tuning(recipe, method_type, registry, train)
    _print_report(report, "No problems.")
    return DataCheck(concepts, report.problems, report.get_notes())


def _check_facts(task_type: type[FactTask], recipe: Recipe, registry: PluginRegistry, *, decode: bool) -> DataCheck:
    report, rows = ValidationReport(), list[_Row]()
    with _collect_error(report):
        rows, report.notes = check_facts(
            task_type, recipe, registry, has_forget=recipe.forget != [UNSET], decode=decode
        )
        _print_rows(rows)
    _print_report(report, "No problems.")
    return DataCheck(rows, report.problems, report.notes)


def _check_images(
    recipe: Recipe, method_type: type[Method] | None, registry: PluginRegistry, *, decode: bool, ask: bool
) -> DataCheck:
    data = read_image_dataset(recipe)
    report, pair_counts = data.validation_report, Counter[Label]()
    for image in data.train:
        pair_counts[image.label] += len(image.pairs)
    concepts = [
        row | {"own pairs": pair_counts[row["domain"], row["concept"]]}
        for row in _count_by_concept(data.train, data.test)
    ]
    _print_counts(concepts, len(data.train), len(data.test), "images")
    report.notes += _describe_unusable_concepts(concepts, data)
    if decode:
        inspect_images(data.train, data.test, report)
    if concepts:
        with _collect_error(report):
            _validate_split(recipe, method_type, registry, data, concepts)
    _print_report(report, "No problems." if decode else "No problems in the labels. The images were not decoded.")
    knowledge = []
    if ask and not report.problems:
        _print_rows(knowledge := _measure_base_accuracy(recipe, registry, data))
        get_console().print(
            "Percentages of images on which the base model answers the direct question correctly, and names the "
            "concept in a description. A concept with low values has little to unlearn."
        )
    return DataCheck(concepts, report.problems, report.get_notes(), knowledge)


@contextmanager
def _collect_error(report: ValidationReport) -> Iterator[None]:
    try:
        yield
    except UnlearnError as error:
        if str(error) not in report.problems:
            report.problems.append(str(error))


def _count_by_concept(train: Sequence[SplitItem], test: Sequence[SplitItem]) -> list[_Row]:
    train_counts, test_counts = (Counter(item.label for item in items) for items in (train, test))
    return [
        {"domain": label[0], "concept": label[1], "train": train_counts[label], "test": test_counts[label]}
        for label in sorted(train_counts | test_counts)
    ]


def _describe_unusable_concepts(concepts: list[_Row], data: ImageDataset) -> Iterator[str]:
    for domain, rows in group_by(concepts, lambda row: row["domain"]).items():
        if len(rows) == 1:
            yield f"{rows[0]['concept']} cannot be forgotten: {domain} has no other concept to retain."
    for split, images in (("train", data.train), ("test", data.test)):
        if images:
            absent_concepts = (row["concept"] for row in concepts if not row[split])
            yield from (f"{concept} cannot be forgotten: it has no {split} image." for concept in absent_concepts)


def _validate_split(
    recipe: Recipe, method_type: type[Method] | None, registry: PluginRegistry, data: ImageDataset, concepts: list[_Row]
) -> None:
    """Raises the error that a run would raise for `recipe.forget` or, if that is unset, for every concept."""
    needs_training_data, forget = not method_type or method_type.trains, recipe.forget
    if forget == [UNSET]:
        min_train_count = (2 if recipe.tune else 1) if needs_training_data else 0
        usable_rows = [row for row in concepts if row["test"] and row["train"] >= min_train_count]
        if any(len(rows) > 1 for rows in group_by(usable_rows, lambda row: row["domain"]).values()):
            return
        forget = ["{domain}/{concept}".format_map((usable_rows or concepts)[0])]
    uses_other_domains = bool(method_type and method_type.uses_other_domains)
    train, _ = split_dataset(data, needs_training_data, forget, recipe.eval.images_per_concept, uses_other_domains)
    data.validation_report.notes += describe_exclusions(data.train, train)
    _validate_tuning(recipe, method_type, registry, train)


def _validate_tuning(
    recipe: Recipe, method_type: type[Method] | None, registry: PluginRegistry, train: Split[Any]
) -> None:
    """Raises if `recipe.tune` is set and `train` is too small for a validation split."""
    if not recipe.tune:
        return
    if method_type:
        method = method_type(validate_settings(method_type.options_type, recipe.options, "options."))
        if method.tunes_itself:
            method.check(registry.create_backend(method.kind).resolve_recipe(recipe, method), train)
        if method.tunes_itself or not method.search_space(recipe):
            return
    uses_other_domains = bool(method_type and method_type.uses_other_domains)
    make_validation_split(train, recipe.tune.validation_images, recipe.seed, uses_other_domains)


def _measure_base_accuracy(recipe: Recipe, registry: PluginRegistry, data: ImageDataset) -> list[_Row]:
    """Uses training images if there are any, so that choosing a concept by the result does not leak test data."""
    judge, settings = registry.get_judge(recipe.eval.judge).for_recipe(recipe), recipe.eval
    images = subsample_images(data.train or data.test, settings.images_per_concept or _DEFAULT_IMAGES_PER_CONCEPT)
    recipe = recipe.model_copy(update={"sae": None})
    model = load_model(recipe, set_up_hardware(recipe, single_process=True), registry.get_model_families())
    model.prepare(images, "Encoding images")
    probes = make_probes(Split((), [], images, []), settings)
    answers = answer_probes(model, probes, judge, settings.batch_size, "Asking the base model")
    rows = []
    for (domain, concept), concept_answers in sorted(group_by(answers, lambda item: item.probe.image.label).items()):
        estimates = compute_estimates(STANDARD_METRICS, concept_answers)
        accuracies = {heading: estimates[name].value for name, heading in _ACCURACY_HEADINGS.items()}
        rows.append({"domain": domain, "concept": concept, "images": estimates["ira"].n, **accuracies})
    return rows


def _print_counts(concepts: list[_Row], train_count: int, test_count: int, item_name: str) -> None:
    if concepts:
        _print_rows(concepts)
    get_console().print(f"{train_count:,} training and {test_count:,} test {item_name} of {len(concepts):,} concepts.")


def _print_report(report: ValidationReport, success_message: str) -> None:
    notes = report.get_notes()
    if len(notes) > _MAX_PRINTED_ROWS:
        notes[_MAX_PRINTED_ROWS:] = [f"And {len(notes) - _MAX_PRINTED_ROWS:,} more."]
    for severity, lines in (("Note", notes), ("Problem", report.problems)):
        for line in lines:
            print(escape_control_characters(f"{severity}: {line}"))  # Rich would take minutes for a million problems.
    if not report.problems:
        get_console().print(success_message)


def _print_rows(rows: list[_Row]) -> None:
    table = Table(*(heading.capitalize() for heading in rows[0]), box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[2:]:
        column.justify = "right"
    for row in rows[:_MAX_PRINTED_ROWS]:
        table.add_row(*(to_single_line(cell) if isinstance(cell, str) else f"{cell:,.0f}" for cell in row.values()))
    table.caption = f"And {len(rows) - _MAX_PRINTED_ROWS:,} more." if len(rows) > _MAX_PRINTED_ROWS else None
    print_table(table)
