"""Finds the directory of a run: the one that already holds it, or a new one."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unlearn_plugins.config.identity import find_changed_keys, is_moved_path, select_settings
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.engine.plan import UnlearningPlan
from unlearn_plugins.storage.evaluation_directory import RECIPE_FILE, EvaluationDirectory
from unlearn_plugins.storage.locking import validate_output_directory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.storage.schemas import METHOD_CODE, TUNING_TASKS
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.hashing import compute_fingerprint

DEFAULT_OUTPUT = Path("runs")
REPLAY_INPUT = "replay data"


@dataclass(frozen=True)
class RunIdentity:
    """What a stored run must match for its artifact to be reused."""

    recipe: Recipe
    unlearning: UnlearningPlan
    compute_model_fingerprint: Callable[[Path], str]
    defaulted_keys: frozenset[str] = frozenset()
    """Keys that the user left unset. A stored run keeps the default that they had when it was written."""
    resumed_keys: frozenset[str] = frozenset()
    """Those of `defaulted_keys` whose previous default only an unfinished run keeps."""

    def compute_digest(self) -> str:
        return compute_fingerprint(select_settings(self.recipe, self.unlearning.identity_keys), self.unlearning.inputs)

    def find_previous_defaults(self, run: RunDirectory) -> dict[str, Any]:
        defaults = run.read_inputs().get("previous defaults", {}) if run.inputs_file.exists() else {}
        keys = self.defaulted_keys - self.resumed_keys if run.is_finished else self.defaulted_keys
        stored = select_settings(run.read_recipe(), keys & set(defaults))
        return {key: value for key, value in stored.items() if value == defaults[key]}

    def list_differences(self, run: RunDirectory, model_inputs: Mapping[str, Any] | None = None) -> list[str]:
        """`model_inputs` describe the loaded model. Without them, a local model is hashed if it would not load."""
        keys, inputs = self.unlearning.identity_keys, self.unlearning.inputs
        stored, requested = select_settings(run.read_recipe(), keys), select_settings(self.recipe, keys)
        previous_defaults = self.find_previous_defaults(run)
        differences = [
            f"{key} is {stored.get(key)!r} there and {requested.get(key)!r} here"
            for key in find_changed_keys(stored, requested)
            if key not in previous_defaults
            and not (is_moved_path(stored.get(key), requested.get(key)) and self._has_content_fingerprint(key))
        ]
        if differences or not run.inputs_file.exists():
            return differences
        if "train.replay" in previous_defaults:  # The run continues without replay.
            inputs = {key: value for key, value in inputs.items() if key != REPLAY_INPUT}
        stored_inputs, model = run.read_inputs(), Path(self.recipe.model)
        stored_inputs.setdefault(TUNING_TASKS, inputs.get(TUNING_TASKS))  # A run without it keeps its own terms.
        changed = [key for key, value in {**inputs, **(model_inputs or {})}.items() if stored_inputs.get(key) != value]
        must_hash = run.is_finished or stored["model"] != requested["model"]
        if not (changed or model_inputs) and must_hash and model.is_dir():
            changed = ["model"] * (self.compute_model_fingerprint(model) != stored_inputs["model"])
        return [f"its {key} has changed" for key in changed]

    def validate_directory(self, run: RunDirectory, model_inputs: Mapping[str, Any] | None = None) -> None:
        """Accepts a new directory, an empty one, or one that holds this run."""
        if not run.is_started:
            if not _holds_recipe(run, self.recipe):  # A process may have been killed just after writing it.
                validate_output_directory(run.path, "run")
        elif differences := self.list_differences(run, model_inputs):
            raise UnlearnError(f"{run.path} holds a different run: {'; '.join(differences)}. Choose another output.")

    def _has_content_fingerprint(self, key: str) -> bool:
        """An option that names a directory is covered only if the method fingerprints its own inputs."""
        method_inputs = set(self.unlearning.settings) & set(self.unlearning.inputs) - {METHOD_CODE}
        return bool(method_inputs) or not key.startswith("options.")


class OutputFinder:
    """It reads the stored recipes under a directory once, however many output paths it finds."""

    def __init__(self) -> None:
        self._stored_runs: dict[tuple[Path, str], dict[tuple[Any, ...], list[tuple[RunDirectory, Recipe]]]] = {}
        self._assigned: dict[tuple[Path, str], Path] = {}

    def find_output(self, identity: RunIdentity, cell_name: str | None, rank: Callable[[RunDirectory], bool]) -> Path:
        """`cell_name` marks a run of a sweep, whose `output` holds all runs. `rank` is true for a preferred match."""
        recipe, digest = identity.recipe, identity.compute_digest()
        parent = recipe.output or DEFAULT_OUTPUT
        if cell_name is None:
            prefix = name = re.sub(r"\W+", "-", "-".join([recipe.method, *recipe.forget]))[:48]
        else:
            prefix, name = "", re.sub(r"[^\w.,=]+", "-", f"{recipe.method},{cell_name}".rstrip(","))[:96]
        # The search is by content, since a name also depends on the sweep's axes, the paths and the stored format.
        candidates = self._index_runs(parent, prefix).get(_get_index_key(recipe), [])
        if matches := [run for run, _ in candidates if not identity.list_differences(run)]:
            return max(matches, key=rank).path
        return self._assigned.setdefault((parent, digest), parent / f"{name}-{digest[:6]}")

    def _index_runs(self, parent: Path, prefix: str) -> dict[tuple[Any, ...], list[tuple[RunDirectory, Recipe]]]:
        if (parent, prefix) not in self._stored_runs:
            runs = _read_stored_runs(parent, prefix)
            self._stored_runs[parent, prefix] = group_by(runs, lambda stored: _get_index_key(stored[1]))
        return self._stored_runs[parent, prefix]


def _holds_recipe(run: RunDirectory, recipe: Recipe) -> bool:
    with suppress(UnlearnError):
        return EvaluationDirectory(run.path).has_recipe(recipe)
    return False


def _get_index_key(recipe: Recipe) -> tuple[Any, ...]:
    return recipe.method, tuple(recipe.forget), recipe.seed


def _read_stored_runs(parent: Path, prefix: str) -> Iterator[tuple[RunDirectory, Recipe]]:
    for file in sorted(parent.glob(f"{prefix}*-{'[0-9a-f]' * 6}/{RECIPE_FILE}")):
        with suppress(UnlearnError):  # Another run's damage must not stop this one.
            if (run := RunDirectory(file.parent)).is_started:
                run.read_inputs()
                yield run, run.read_recipe()
