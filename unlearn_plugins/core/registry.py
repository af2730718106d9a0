"""Loads plugins, and indexes what they register."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pluggy

from unlearn_plugins.core import hookspecs
from unlearn_plugins.core.attack import Attack
from unlearn_plugins.core.backend import Backend
from unlearn_plugins.core.detector import Detector
from unlearn_plugins.core.judge import Judge
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.task import Task
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.hashing import compute_fingerprint


class _Kind(NamedTuple):
    noun: str
    hook: str
    base_class: type | None = None
    """If set, the hook returns subclasses of it. Otherwise it returns instances."""


_METHOD = _Kind("method", "register_methods", Method)
_TASK = _Kind("task", "register_tasks", Task)
_ATTACK = _Kind("attack", "register_attacks", Attack)
_BACKEND = _Kind("backend", "register_backends", Backend)
_RECIPE = _Kind("recipe", "register_recipes")
_JUDGE = _Kind("judge", "register_judges")
_DETECTOR = _Kind("detector", "register_detectors")
_METRIC = _Kind("metric", "register_metrics")
_FAMILY = _Kind("model family", "register_model_families")
_EAGER_KINDS = (_METHOD, _TASK, _ATTACK, _BACKEND, _RECIPE, _JUDGE, _DETECTOR, _METRIC)
_FILE_NAME = re.compile(r"[A-Za-z0-9][\w-]*")


class PluginRegistry:
    """The installed plugins, and any given as objects. Each registration hook of a plugin is called once."""

    def __init__(self, *plugins: object) -> None:
        self._manager = pluggy.PluginManager(hookspecs.GROUP)
        self._manager.add_hookspecs(hookspecs)
        self.hook = self._manager.hook
        self._packages: dict[object, str] = {}
        self._items: dict[tuple[object, _Kind], Any] = {}
        self._loaded_files: set[Path] = set()
        self._failed_plugins: list[str] = []
        # pluggy's own loader stops at the first failure, and silently drops a second entry point of one name.
        for entry_point in sorted(entry_points(group=hookspecs.GROUP), key=lambda entry_point: entry_point.name):
            package = _describe_distribution(entry_point.dist)
            if failure := self._try_loading(entry_point.load, package):
                self._failed_plugins.append(f"{entry_point.name} ({package})")
                print(f"warning: the plugin {self._failed_plugins[-1]} is left out. {failure}", file=sys.stderr)
        for plugin in plugins:
            self._register(plugin, getattr(plugin, "__name__", "this program"))

    def load_files(self, files: Iterable[Path]) -> None:
        """Executes each file as a plugin, once."""
        for file in files:
            if file not in self._loaded_files:
                if not (file.is_file() and file.suffix.lower() == ".py"):
                    raise UnlearnError(f"The plugin {file} must be a .py file that exists.")
                if failure := self._try_loading(lambda: _execute_file(file), str(file)):  # noqa: B023
                    raise UnlearnError(f"The plugin {file} cannot load. {failure}")
                self._loaded_files.add(file)

    def has_loaded_files(self, files: Iterable[Path]) -> bool:
        return self._loaded_files.issuperset(files)

    def add_class(self, plugin_class: type) -> None:
        """Registers a method, task or attack class that no plugin does."""
        kind = next(kind for kind in _EAGER_KINDS if kind.base_class and issubclass(plugin_class, kind.base_class))
        if plugin_class not in self._get_items(kind).values():
            plugin = ModuleType(plugin_class.__module__)
            vars(plugin)[kind.hook] = hookspecs.hookimpl(lambda: [plugin_class])
            self._register(plugin, plugin_class.__module__)

    def add_missing_classes(self, other: PluginRegistry) -> None:
        """Registers each method, task and attack of `other` whose name is not in use."""
        for kind in (_METHOD, _TASK, _ATTACK):
            classes = other._get_items(kind)
            for name in sorted(classes.keys() - self._get_items(kind).keys()):
                self.add_class(classes[name])

    def get_methods(self) -> dict[str, type[Method]]:
        return self._get_items(_METHOD)

    def get_method(self, name: str) -> type[Method]:
        return self._get_item(_METHOD, name)

    def get_package(self, method_name: str) -> str:
        """A distribution's name and version, or a file."""
        return self._index_by_name(_METHOD)[method_name][1]

    def get_tasks(self) -> dict[str, type[Task]]:
        return self._get_items(_TASK)

    def get_task(self, name: str) -> type[Task]:
        return self._get_item(_TASK, name)

    def get_attacks(self) -> dict[str, type[Attack]]:
        return self._get_items(_ATTACK)

    def get_attack(self, name: str) -> type[Attack]:
        return self._get_item(_ATTACK, name)

    def create_backend(self, name: str) -> Backend:
        return self._get_item(_BACKEND, name)(self.get_model_families)

    def get_recipes(self) -> list[Path]:
        return [Path(path) for path, _ in self._list_registered(_RECIPE)]

    def get_judge(self, name: str) -> Judge:
        return self._get_item(_JUDGE, name)

    def get_detector(self, name: str) -> Detector:
        return self._get_item(_DETECTOR, name)

    def get_metrics(self) -> list[Metric]:
        return list(self._get_items(_METRIC).values())

    def get_model_families(self) -> dict[str, Any]:
        return self._get_items(_FAMILY)

    def _try_loading(self, load: Callable[[], object], package: str) -> str | None:
        """Returns the reason for a failure. A plugin that loads but does not match the hooks raises."""
        try:
            plugin = load()
        except (Exception, SystemExit) as error:
            return _describe_failure(error)
        self._register(plugin, package)
        try:
            for kind in _EAGER_KINDS:  # Their lazy imports can fail too.
                self._call_hook(plugin, kind)
        except (Exception, SystemExit) as error:
            self._manager.unregister(plugin)
            del self._packages[plugin]
            return _describe_failure(error)
        return None if self._manager.get_hookcallers(plugin) else "It has no function marked with @hookimpl."

    def _register(self, plugin: object, package: str) -> None:
        if self._manager.is_registered(plugin):
            return
        try:
            self._manager.register(plugin, f"{package} #{len(self._packages)}")
            self._manager.check_pending()
        except pluggy.PluginValidationError as error:
            hooks = ", ".join(name for name in vars(hookspecs) if name.startswith(("register_", "on_")))
            raise UnlearnError(f"A plugin of {package} does not match the hooks ({hooks}): {error}") from error
        self._packages[plugin] = package

    def _call_hook(self, plugin: object, kind: _Kind) -> list[Any]:
        """The non-null results of `plugin`'s implementations alone, so that each item has a known package."""
        if (plugin, kind) not in self._items:
            implementers = {implementation.plugin for implementation in getattr(self.hook, kind.hook).get_hookimpls()}
            self._items[plugin, kind] = (
                self._manager.subset_hook_caller(kind.hook, implementers - {plugin})() if plugin in implementers else []
            )
        return self._items[plugin, kind]

    def _list_registered(self, kind: _Kind) -> list[tuple[Any, str]]:
        """Each item with its package."""
        registered = []
        for plugin, package in self._packages.items():
            for items in self._call_hook(plugin, kind):
                if not isinstance(items, list | tuple):
                    raise UnlearnError(f"{kind.hook} in {package} must return a list.")
                registered += [(item, package) for item in items]
        return registered

    def _index_by_name(self, kind: _Kind) -> dict[str, tuple[Any, str]]:
        index: dict[str, tuple[Any, str]] = {}
        for item, package in self._list_registered(kind):
            is_class = inspect.isclass(item)
            has_type = is_class and issubclass(item, kind.base_class) if kind.base_class else not is_class
            if not (has_type and isinstance(name := getattr(item, "name", None), str)):
                expected = f"`{kind.base_class.__name__}` subclasses" if kind.base_class else "objects"
                raise UnlearnError(
                    f"{kind.hook} in {package} must return {expected} that have a `name`. It gave {item!r}."
                )
            if kind in (_TASK, _ATTACK) and not _FILE_NAME.fullmatch(name):  # It names a file and a recipe key.
                raise UnlearnError(
                    f"The {kind.noun} name {name!r} in {package} may have only letters, digits, - and _."
                )
            if name in index:
                raise UnlearnError(
                    f"Two plugins register a {kind.noun} named {name!r}: {index[name][1]} and {package}. "
                    "Uninstall or rename one."
                )
            index[name] = item, package
        return index

    def _get_items(self, kind: _Kind) -> dict[str, Any]:
        return {name: item for name, (item, _) in self._index_by_name(kind).items()}

    def _get_item(self, kind: _Kind, name: str) -> Any:
        if name not in (items := self._get_items(kind)):
            hint = f" It may be in a plugin that was left out: {', '.join(self._failed_plugins)}."
            raise UnlearnError(f"{make_unknown_name_error(kind.noun, name, items)}{hint * bool(self._failed_plugins)}")
        if kind.base_class and (missing := sorted(items[name].__abstractmethods__)):
            raise UnlearnError(f"The {kind.noun} {name!r} must define {' and '.join(missing)}.")
        return items[name]


def _describe_distribution(distribution: Any) -> str:
    metadata = distribution.metadata
    return f"{metadata['Name']} {metadata['Version']}"


def _describe_failure(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_file()]
    location = "" if isinstance(error, SyntaxError) else f" ({frames[-1].filename}, line {frames[-1].lineno})"
    return f"{type(error).__name__}: {error}{location}"


def _execute_file(file: Path) -> ModuleType:
    """Compiles the source each time, since cached bytecode is stale after an edit within the same second."""
    module = ModuleType(f"unlearn_local_{compute_fingerprint(str(file))[:8]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # pydantic and dataclasses resolve annotations through it.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
