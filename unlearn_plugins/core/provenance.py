"""Fingerprints a third-party class's code, so that editing it invalidates the stages that used it."""

import inspect
import re
import sys
from pathlib import Path
from types import LazyImportType
from typing import Any

from unlearn_plugins.utils.hashing import compute_fingerprint, file_digest

_EXCLUDED_PACKAGES = {"unlearn_plugins", *sys.stdlib_module_names}
_EXCLUDED_ATTRIBUTES = (
    "__firstlineno__",
    "__abstractmethods__",
    "__doc__",
    "_abc_impl",
    "__annotate_func__",
    "__annotations_cache__",
)
_MEMORY_ADDRESS = re.compile(r" at 0x\w+")


def compute_code_fingerprint(plugin_class: type) -> str | None:
    """Returns None for a built-in class, whose code is identified by the package version that a run records.

    It covers the loaded bytecode as well as the source files, since a notebook has no file, or a stale import of one.
    """
    classes = [base for base in plugin_class.__mro__ if base.__module__.partition(".")[0] not in _EXCLUDED_PACKAGES]
    if not classes:
        return None
    return compute_fingerprint([(_compute_source_digests(base), _serialize_members(base)) for base in classes])


def _compute_source_digests(plugin_class: type) -> list[str]:
    """Covers the class's top-level package or module, except `__main__`, which also contains unrelated code."""
    top_level = sys.modules.get(plugin_class.__module__.partition(".")[0])
    if directories := getattr(top_level, "__path__", ()):
        return [file_digest(file) for directory in directories for file in sorted(Path(directory).rglob("*.py"))]
    file = Path(getattr(top_level, "__file__", None) or "")
    return [file_digest(file)] if plugin_class.__module__ != "__main__" and file.is_file() else []


def _serialize_members(plugin_class: type) -> dict[str, object]:
    return {
        name: _serialize_value(member, plugin_class.__module__, set())
        for name, member in vars(plugin_class).items()
        if name not in _EXCLUDED_ATTRIBUTES
    }


def _resolve_lazy_import(value: Any) -> Any:
    """An unresolved proxy would make the fingerprint change on the import's first use."""
    return value.resolve() if isinstance(value, LazyImportType) else value


def _serialize_value(value: Any, module_name: str, visited: set[object]) -> object:
    """A function of `module_name` becomes its bytecode, its defaults, and the functions and constants it references."""
    if isinstance(value, property | classmethod | staticmethod):
        return _serialize_value(value.fget if isinstance(value, property) else value.__func__, module_name, visited)
    if inspect.isfunction(value) and value.__module__ == module_name and value not in visited:
        visited.add(value)
        closure = inspect.getclosurevars(value)
        variables = [_resolve_lazy_import(item) for _, item in sorted({**closure.globals, **closure.nonlocals}.items())]
        tracked = [
            item for item in variables if inspect.isfunction(item) or isinstance(item, int | float | str | tuple)
        ]
        parts = (value.__code__, value.__defaults__, value.__kwdefaults__, *tracked)
        return [_serialize_value(part, module_name, visited) for part in parts]
    if inspect.iscode(value):
        constants = [_serialize_value(constant, module_name, visited) for constant in value.co_consts]
        return [value.co_code.hex(), value.co_names, constants]
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else _MEMORY_ADDRESS.sub("", repr(value))
