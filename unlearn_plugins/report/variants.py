"""Groups runs into those that may share a table, and those that may share a row."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from unlearn_plugins.report.runs import RunRecord
from unlearn_plugins.storage.schemas import Results
from unlearn_plugins.utils.grouping import group_by

BASE_LABEL, FINE_TUNED_LABEL, RETAIN_LABEL = REFERENCE_LABELS = "untouched", "fine-tuned", "retain model"
_MAX_VALUE_LENGTH = 40


def get_base_label(results: Results) -> str:
    return FINE_TUNED_LABEL if results.is_fine_tuned else BASE_LABEL


def group_comparable_runs(runs: Sequence[RunRecord]) -> tuple[list[list[RunRecord]], list[str]]:
    """Return the groups of runs that may share a table, and the names of the conditions that separate them."""
    by_required = group_by(runs, lambda run: tuple(sorted(run.get_required_conditions().items())))
    varying_keys = _find_varying_keys([members[0].get_required_conditions() for members in by_required.values()])
    groups = []
    for members in by_required.values():
        subgroups, conflicting_keys = _group_by_optional_conditions(members)
        groups += subgroups
        varying_keys += conflicting_keys
    return groups, list(dict.fromkeys(name for _, name in varying_keys))


def label_variants(runs: Sequence[RunRecord]) -> dict[str, list[RunRecord]]:
    """Groups the runs of one method with the same settings. A label shows the settings in which its variants differ."""
    labelled: dict[str, list[RunRecord]] = {}
    by_name = group_by(runs, lambda run: (run.results.label or run.results.method, bool(run.is_tuned)))
    for (name, is_tuned), members in by_name.items():
        variants = _group_by_settings(members)
        descriptions = describe_differences([settings for settings, _ in variants])
        for differences, (_, variant) in zip(descriptions, variants, strict=True):
            stem = f"{name} ({differences})" if differences else name
            label = stem = f"{stem}, tuned" if is_tuned and (name, False) in by_name else stem
            number = 1
            while label in labelled or label in REFERENCE_LABELS:  # For example, values that are equal once truncated.
                label = f"{stem} #{(number := number + 1)}"
            labelled[label] = variant
    return labelled


def describe_differences(settings: list[dict[str, Any]]) -> list[str]:
    """For each of `settings`, list its values of the keys that vary. Dotted keys are used alone if they suffice."""
    keys = _find_varying_keys(settings)
    dotted_keys = [key for key in keys if "." in key or key == "method"]
    if len({json.dumps([values.get(key) for key in dotted_keys]) for values in settings}) == len(settings):
        keys = dotted_keys
    return [
        ", ".join(f"{key.removeprefix('options.')}={_truncate_value(values[key])}" for key in keys if key in values)
        for values in settings
    ]


def _group_by_optional_conditions(runs: list[RunRecord]) -> tuple[list[list[RunRecord]], list[tuple[str, str]]]:
    """A run that skipped a task or an attack shares a table with those that ran it, unless those conflict."""
    conditions = {run.path: run.get_optional_conditions() for run in runs}
    value_counts = Counter(key for key, _ in {item for values in conditions.values() for item in values.items()})
    conflicting_keys = sorted(key for key, count in value_counts.items() if count > 1)
    groups = group_by(runs, lambda run: tuple(map(conditions[run.path].get, conflicting_keys)))
    return list(groups.values()), conflicting_keys


def _group_by_settings(runs: list[RunRecord]) -> list[tuple[dict[str, Any], list[RunRecord]]]:
    """A `label` pools runs whatever their settings, unless different runs have the same concept and seed."""
    automatic_epochs = _find_automatic_epochs(runs)

    def get_settings(run: RunRecord) -> dict[str, Any]:
        variant = run.results.variant
        epochs = {"train.epochs": "auto"} if (run.concept, variant.get("train.epochs")) in automatic_epochs else {}
        return {"method": run.results.method} | variant | epochs

    cells = group_by((run for run in runs if run.results.label), lambda run: (run.concept, run.seed)).values()
    is_label_ambiguous = any(_find_varying_keys(list(map(get_settings, cell))) for cell in cells)

    def serialize_settings(run: RunRecord) -> str:
        return json.dumps({} if run.results.label and not is_label_ambiguous else get_settings(run), sort_keys=True)

    # A setting can change which images of one data set are used, so data is compared only among equal settings.
    return [
        (json.loads(settings) | ({"data": source} if source else {}), variant)
        for settings, members in group_by(runs, serialize_settings).items()
        for source, variant in _group_by_training_data(members).items()
    ]


def _group_by_training_data(runs: list[RunRecord]) -> dict[str, list[RunRecord]]:
    """Split `runs` only if one concept has several training sets. The key is a unique path, or else a fingerprint."""
    sources = {(run.concept, run.results.data.name, run.results.data.train) for run in runs}
    if len({(concept, images) for concept, _, images in sources}) == len({concept for concept, *_ in sources}):
        return {"": runs}
    is_name_unique = len({source[:2] for source in sources}) == len(sources)
    return group_by(runs, lambda run: run.results.data.name if is_name_unique else run.results.data.train)


def _find_automatic_epochs(runs: list[RunRecord]) -> set[tuple[str, int | str]]:
    """Return the epoch count that `auto` resolved to per concept. A run from a stored recipe has that number."""
    automatic = [run for run in runs if run.results.variant.get("train.epochs") == "auto"]
    by_concept = {run.concept: run for run in automatic} if len(automatic) < len(runs) else {}
    return {(concept, run.evaluation.read_recipe().train.epochs) for concept, run in by_concept.items()}


def _find_varying_keys[Key](settings: list[dict[Key, Any]]) -> list[Key]:
    keys = dict.fromkeys(key for values in settings for key in values)
    return [key for key in keys if any(values.get(key) != settings[0].get(key) for values in settings)]


def _truncate_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else "..." + text[-_MAX_VALUE_LENGTH:]
