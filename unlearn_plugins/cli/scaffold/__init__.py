"""Writes a new plugin's package, from the templates beside this file."""

import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from unlearn_plugins.config.loading import find_recipes
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.utils.atomic_writing import validate_empty_directory
from unlearn_plugins.utils.errors import UnlearnError

_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_][A-Za-z0-9]+)*")
_MAX_NAME_LENGTH = 64
_TEMPLATES = {
    "pyproject.toml": "pyproject.txt",
    "README.md": "readme.txt",
    "src/$module/__init__.py": "method.txt",
    "src/$module/$name.yaml": "recipe.txt",
    "tests/test_$module.py": "test.txt",
}


def write_plugin(directory: Path, registry: PluginRegistry) -> list[Path]:
    """Names the method after `directory`, and returns the files written."""
    if not _NAME_PATTERN.fullmatch(name := directory.name) or len(name) > _MAX_NAME_LENGTH:
        raise UnlearnError(
            f"{name!r} cannot name a plugin. Start with a letter, and use up to {_MAX_NAME_LENGTH} ASCII letters, "
            "digits and single hyphens or underscores."
        )
    validate_empty_directory(directory)
    # With a prefix, a method named `json` or `torch` cannot shadow a module or replace a package.
    words = re.split("[-_]", name.lower())
    module = "_".join(["unlearn", *words])
    if name.lower() in {*registry.get_methods(), *find_recipes(registry.get_recipes())} or find_spec(module):
        raise UnlearnError(f"The name {name!r} is taken by an installed method, recipe or package. Choose another.")
    values = {
        "name": name,
        "module": module,
        "package": module.replace("_", "-"),
        "Class": "".join(map(str.title, words)),
    }
    written_files = []
    for target, template in _TEMPLATES.items():
        written_files.append(path := directory / Template(target).substitute(values))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template((files(__name__) / template).read_text()).substitute(values))
    return written_files
