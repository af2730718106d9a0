"""The commands as functions. Keyword arguments are recipe keys, and a section is a dictionary."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from unlearn_plugins.config.schema import Recipe, Revive
from unlearn_plugins.core.attack import Attack
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.net_score import NET_SCORE, compute_stored_net_score
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.core.task import Task
from unlearn_plugins.core.worst_case import estimate_worst_cases
from unlearn_plugins.engine import commands
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.revival_directory import REVIVAL, RevivalDirectory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.engine.exporting import export_run
lazy from unlearn_plugins.engine.gallery import GalleryImages
lazy from unlearn_plugins.engine.inference import StoredModel
lazy from unlearn_plugins.report.collapse import find_collapse_reason
lazy from unlearn_plugins.report.output import write_report, write_table
lazy from unlearn_plugins.report.runs import EvaluationChoice
lazy from unlearn_plugins.tasks.concept_vqa import data_check

PathLike = str | os.PathLike[str]
Runs = PathLike | Iterable[PathLike]


class Run:
    """A run directory. `plugins` are the .py files of its method, and `settings` may give its model's new path.

    It shows the latest evaluation, unless `evaluation` numbers another.
    """

    def __init__(
        self,
        path: PathLike,
        plugins: Iterable[PathLike] = (),
        *,
        evaluation: int | None = None,
        registry: PluginRegistry | None = None,
        **settings: Any,
    ) -> None:
        self.path = Path(path).expanduser().resolve()
        if named := EvaluationDirectory.from_path(self.path):
            self.path, evaluation = named.run_path, named.number
        self._directory, self._number, self._settings = RunDirectory(self.path), evaluation, settings
        self._given_registry, self._plugins = registry, _resolve_paths(plugins)
        self._evaluation.read_recipe()  # Raises if `path` is not a run.

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def recipe(self) -> Recipe:
        return self._evaluation.read_recipe()

    @property
    def results(self) -> dict[str, Any]:
        """The content of results.json."""
        return self._evaluation.results.model_dump(mode="json")

    @property
    def metrics(self) -> dict[str, float | None]:
        """The unlearned model's values, by metric name."""
        return {name: estimate.value for name, estimate in self._evaluation.results.metrics.items()}

    @property
    def net_score(self) -> float | None:
        """Net, rounded as in tables. It is None unless all of its terms were measured."""
        results = self._evaluation.results
        score = compute_stored_net_score(results.metrics, results.base, results.definitions)
        return None if score is None or score.value is None else round(score.value, NET_SCORE.decimals)

    @property
    def worst_case(self) -> float | None:
        """The highest rate of recognition under any leak probe or attack. It is None if none gave a valid rate."""
        estimates = estimate_worst_cases(self._evaluation.results)
        return estimates[1].value if estimates else None

    @property
    def collapse_reason(self) -> str | None:
        """Why tables flag the run as collapsed, or None if they do not."""
        return find_collapse_reason(self._evaluation)

    @property
    def answers(self) -> list[dict[str, Any]]:
        """The rows of answers.jsonl."""
        return self._evaluation.read_records()

    @cached_property
    def registry(self) -> PluginRegistry:
        (registry := self._given_registry or PluginRegistry()).load_files(self._plugins)
        return registry

    def ask(self, image: PathLike, text: str, *, base: bool = False) -> str:
        return self._open_model().ask(Path(image).expanduser(), text, base=base)

    def apply(self, network: Any) -> Any:
        """Returns a freshly loaded Transformers model, or diffusers pipeline, with the run's artifact applied."""
        return self._open_model().apply(network)

    def export(
        self,
        folder: PathLike,
        dtype: str | None = None,
        *,
        check: bool = True,
        push: str | None = None,
        public: bool = False,
    ) -> None:
        """Writes the merged model for its own library. The default `dtype` is that of the run's weights.

        `check` compares its answers with the run's. `push` names a Hub repository, which is private unless `public`.
        """
        target = Path(folder).expanduser().resolve()
        export_run(self._open_model(), self._evaluation, target, dtype, check=check, push=push, public=public)

    @property
    def _evaluation(self) -> EvaluationDirectory:
        return self._directory.get_evaluation(self._number)

    def _open_model(self) -> StoredModel:
        return StoredModel(self._directory, self.registry, self._settings)


def run(recipe: PathLike | None = None, **settings: Any) -> Run:
    """`unlearn run`. A method, task or attack may be given as a class."""
    registry = PluginRegistry()
    return _open_run(commands.run_recipe(_build_overrides(recipe, settings, registry), registry), registry)


def run_sweep(recipe: PathLike | None = None, *, over: Mapping[str, Iterable[Any]], **settings: Any) -> list[Run]:
    """`unlearn sweep`. `over` gives the values of each dotted key."""
    registry = PluginRegistry()
    if scalars := [key for key, values in over.items() if isinstance(values, str) or not isinstance(values, Iterable)]:
        raise UnlearnError(f"over[{scalars[0]!r}] must be a list of values.")
    choices = {key: _register_classes(list(values), registry) for key, values in over.items()}
    evaluations = commands.sweep_recipes(_build_overrides(recipe, settings, registry), choices, registry)
    return [_open_run(evaluation, registry) for evaluation in evaluations]


def evaluate(runs: Runs, *, plugins: Iterable[PathLike] = (), **settings: Any) -> list[Run]:
    """`unlearn evaluate`. Returns each run with its new evaluation."""
    paths, registry = _open_stored_runs(runs, plugins)
    evaluations = commands.evaluate_runs(paths, _build_overrides(None, settings, registry), registry)
    return [_open_run(evaluation, registry) for evaluation in evaluations]


def revive(runs: Runs, *, plugins: Iterable[PathLike] = (), **settings: Any) -> list[dict[str, Any]]:
    """`unlearn revive`. The protocol's own keys need no `revive` section. Returns each run's revival.json."""
    paths, registry = _open_stored_runs(runs, plugins)
    overrides = {f"revive.{key}" if key in Revive.model_fields else key: value for key, value in settings.items()}
    return [RevivalDirectory(path).read_results() for path in commands.attack_runs(paths, REVIVAL, overrides, registry)]


def make_table(
    runs: Runs,
    output: PathLike | None = None,
    *,
    by: str = "domain",
    show: Sequence[str] = (),
    format: str | None = None,
    evaluation: EvaluationChoice = "latest",
    force: bool = False,
) -> str:
    """`unlearn table`. Returns the text, and saves it if there is an `output`."""
    target = Path(output).expanduser() if output else None
    return write_table(_list_sources(runs, evaluation), by, show, format, target, evaluation=evaluation, force=force)


def make_report(
    runs: Runs,
    output: PathLike = "report.html",
    *,
    by: str = "domain",
    images: bool = True,
    evaluation: EvaluationChoice = "latest",
    force: bool = False,
) -> None:
    """`unlearn report`."""
    sources, loader = _list_sources(runs, evaluation), GalleryImages() if images else None
    write_report(sources, Path(output).expanduser(), by, loader, evaluation=evaluation, force=force)


def check_data(data: PathLike, *, quick: bool = False, ask: bool = False, **settings: Any) -> data_check.DataCheck:
    """`unlearn data check`. Problems are returned, not raised."""
    return data_check.check_data(os.fspath(data), settings, PluginRegistry(), decode=not quick, ask=ask)


def _open_run(evaluation: EvaluationDirectory, registry: PluginRegistry) -> Run:
    return Run(evaluation.run_path, evaluation=evaluation.number, registry=registry)


def _open_stored_runs(runs: Runs, plugins: Iterable[PathLike]) -> tuple[list[Path], PluginRegistry]:
    """A `Run` brings the classes that it was made with."""
    items = _list_runs(runs)
    registry, *others = dict.fromkeys(item.registry for item in items if isinstance(item, Run)) or [PluginRegistry()]
    registry.load_files(_resolve_paths(plugins))
    for other in others:
        registry.add_missing_classes(other)
    return _resolve_paths(items), registry


def _list_runs(runs: Runs) -> list[PathLike]:
    return [runs] if isinstance(runs, str | os.PathLike) else list(runs)


def _list_sources(runs: Runs, choice: EvaluationChoice) -> list[Path | EvaluationDirectory]:
    """By default, a `Run` stands for the evaluation that it shows."""
    return [
        item._evaluation if isinstance(item, Run) and choice == "latest" else Path(item).expanduser()
        for item in _list_runs(runs)
    ]


def _resolve_paths(paths: Runs) -> list[Path]:
    return [Path(path).expanduser().resolve() for path in _list_runs(paths)]


def _build_overrides(recipe: PathLike | None, settings: Mapping[str, Any], registry: PluginRegistry) -> dict[str, Any]:
    return _register_classes({"recipe": recipe, **settings} if recipe else dict(settings), registry)


def _register_classes(value: Any, registry: PluginRegistry) -> Any:
    """Registers each method, task or attack class inside `value`, and replaces it with its name."""
    if isinstance(value, type) and issubclass(value, Method | Task | Attack):
        registry.add_class(value)
        return value.name
    if isinstance(value, dict):
        return {key: _register_classes(item, registry) for key, item in value.items()}
    return [_register_classes(item, registry) for item in value] if isinstance(value, list | tuple) else value
