"""One function for each subcommand. Their imports are lazy, so that help and errors are fast."""

import os
import shlex
from argparse import Namespace
from pathlib import Path

from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins import api
lazy from unlearn_plugins.cli.reference import describe_keys, describe_methods
lazy from unlearn_plugins.cli.scaffold import write_plugin
lazy from unlearn_plugins.config.settings import parse_overrides
lazy from unlearn_plugins.core.registry import PluginRegistry
lazy from unlearn_plugins.engine import commands
lazy from unlearn_plugins.engine.sweep import parse_axes
lazy from unlearn_plugins.storage.revival_directory import REVIVAL
lazy from unlearn_plugins.tasks.concept_vqa import data_check
lazy from unlearn_plugins.utils.terminal import escape_control_characters


def run_recipe(arguments: Namespace) -> None:
    commands.run_recipe(arguments.settings, PluginRegistry())


def run_sweep(arguments: Namespace) -> None:
    commands.sweep_recipes(arguments.settings, parse_axes(arguments.over), PluginRegistry())


def evaluate_runs(arguments: Namespace) -> None:
    commands.evaluate_runs(*_split_runs_and_settings(arguments.settings), _load_registry(arguments))


def revive_runs(arguments: Namespace) -> None:
    runs, settings = _split_runs_and_settings(arguments.settings)
    commands.attack_runs(runs, REVIVAL, settings, _load_registry(arguments))


def print_table(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("by", "show", "format", "evaluation", "force")}
    text = api.make_table(arguments.runs, arguments.output, **options)
    print("" if arguments.output else text, end="")


def write_report(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("by", "evaluation", "force")}
    api.make_report(arguments.runs, arguments.output, images=not arguments.no_images, **options)


def ask_model(arguments: Namespace) -> None:
    print(escape_control_characters(_open_run(arguments).ask(arguments.image, arguments.text, base=arguments.base)))


def export_model(arguments: Namespace) -> None:
    options = {"check": not arguments.no_check, "push": arguments.push, "public": arguments.public}
    _open_run(arguments).export(arguments.target, arguments.dtype, **options)


def print_methods(arguments: Namespace) -> None:
    print(describe_methods(_load_registry(arguments)))


def print_keys(_: Namespace) -> None:
    print(describe_keys())


def create_plugin(arguments: Namespace) -> None:
    directory = arguments.directory
    print("Wrote", *write_plugin(directory, PluginRegistry()), sep="\n  ")
    steps = [f"cd {shlex.quote(str(directory))}", 'pip install --editable ".[test]"', "pytest"]
    print("Next:", *steps, f"unlearn run recipe={directory.name}.yaml", sep="\n  ")


def check_data(arguments: Namespace) -> None:
    options = {"decode": not arguments.quick, "ask": arguments.ask}
    if problems := data_check.check_data(arguments.data, arguments.settings, PluginRegistry(), **options).problems:
        raise UnlearnError(f"The data has {len(problems):,} problem{'s' * (len(problems) > 1)}.")


def _open_run(arguments: Namespace) -> api.Run:
    settings = parse_overrides(arguments.settings)
    if reserved := sorted({"path", "plugins", "evaluation", "registry"} & set(settings)):  # Parameters of `Run`.
        raise UnlearnError(f"This command takes no {reserved[0]}=. To load a plugin file, pass --plugin FILE.")
    return api.Run(arguments.run, arguments.plugin, **settings)


def _load_registry(arguments: Namespace) -> PluginRegistry:
    (registry := PluginRegistry()).load_files(path.resolve() for path in arguments.plugin)
    return registry


def _split_runs_and_settings(words: list[str]) -> tuple[list[Path], list[str]]:
    """The directories of a sweep also have = in their names."""
    settings = [word for word in words if "=" in word and not os.path.isdir(word)]  # noqa: PTH112
    if not (runs := [Path(word) for word in words if word not in settings]):
        raise UnlearnError("Name a run directory that exists.")
    return runs, settings
