"""The arguments of the `unlearn` command."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import unlearn_plugins.cli.handlers as handlers
from unlearn_plugins.report.options import FORMATS, PARTS, POOLINGS


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _build_parser()
    arguments, remaining = parser.parse_known_args(argv)
    if remaining:  # argparse takes no key=value after an option.
        if "settings" not in arguments or any(argument.startswith("-") for argument in remaining):
            parser.error(f"unrecognized arguments: {' '.join(remaining)}")
        arguments.settings += remaining
    return arguments


def _parse_evaluation_choice(text: str) -> int | str:
    if not (text.isdecimal() or text in ("latest", "all")):
        raise argparse.ArgumentTypeError(f"expected a number, latest or all, not {text!r}")
    return int(text) if text.isdecimal() else text


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="unlearn", description="Make a model forget a concept, and measure it.")
    parser.add_argument("--version", action="version", version=f"unlearn-plugins {version('unlearn-plugins')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    with_plugins = argparse.ArgumentParser(add_help=False)
    with_plugins.add_argument(
        "--plugin", type=Path, action="append", default=[], metavar="FILE", help="a .py file to load"
    )

    with_runs = argparse.ArgumentParser(add_help=False)
    with_runs.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run, or a directory of runs")
    with_runs.add_argument("--by", choices=POOLINGS, default="domain", help="what to pool")
    with_runs.add_argument(
        "--evaluation",
        type=_parse_evaluation_choice,
        default="latest",
        metavar="N",
        help="which evaluation of each run to use: a number, latest (the default) or all",
    )
    with_runs.add_argument("--force", action="store_true", help="overwrite an output file that unlearn did not write")

    run = commands.add_parser("run", help="unlearn a concept and score the result")
    run.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="recipe=po.yaml, then any overrides")
    run.set_defaults(handler=handlers.run_recipe)

    sweep = commands.add_parser("sweep", help="run a recipe for each combination of some keys' values")
    sweep.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="as for run; output= holds all the runs")
    sweep.add_argument("--over", nargs="+", action="extend", required=True, metavar="KEY=VALUE,VALUE")
    sweep.set_defaults(handler=handlers.run_sweep)

    evaluate = commands.add_parser(
        "evaluate", parents=[with_plugins], help="score finished runs again, without training"
    )
    evaluate.add_argument("settings", nargs="+", metavar="RUN", help="runs or directories of runs, and any KEY=VALUE")
    evaluate.set_defaults(handler=handlers.evaluate_runs)

    table = commands.add_parser("table", parents=[with_runs], help="compare finished runs")
    table.add_argument("--format", choices=FORMATS)
    table.add_argument("--show", nargs="+", choices=PARTS)
    table.add_argument("-o", "--output", type=Path, metavar="FILE", help="its suffix sets the format")
    table.set_defaults(handler=handlers.print_table)

    report = commands.add_parser("report", parents=[with_runs], help="write one HTML file about finished runs")
    report.add_argument("-o", "--output", type=Path, default="report.html", metavar="FILE", help="default: report.html")
    report.add_argument("--no-images", action="store_true", help="leave your test images out")
    report.set_defaults(handler=handlers.write_report)

    revive = commands.add_parser("revive", parents=[with_plugins], help="test whether fine-tuning restores the concept")
    revive.add_argument(
        "settings", nargs="+", metavar="RUN", help="runs or directories of runs, and any revive.KEY=VALUE"
    )
    revive.set_defaults(handler=handlers.revive_runs)

    ask = commands.add_parser("ask", parents=[with_plugins], help="ask a run's model about an image")
    ask.add_argument("run", type=Path, metavar="RUN")
    ask.add_argument("image", type=Path, metavar="IMAGE")
    ask.add_argument("text", metavar="TEXT")
    ask.add_argument("--base", action="store_true", help="ask the base model instead")
    ask.set_defaults(handler=handlers.ask_model)

    export = commands.add_parser(
        "export", parents=[with_plugins], help="write a run's merged model for its own library"
    )
    export.add_argument("run", type=Path, metavar="RUN")
    export.add_argument("target", type=Path, metavar="DIR")
    export.add_argument("--dtype", choices=["float32", "bfloat16"], help="the default is the run's")
    export.add_argument("--no-check", action="store_true", help="do not compare its answers with the run's")
    export.add_argument("--push", metavar="OWNER/NAME", help="also upload it to this new, private Hub repository")
    export.add_argument("--public", action="store_true", help="make the repository of --push public")
    export.set_defaults(handler=handlers.export_model)

    for command in (ask, export):
        command.add_argument(
            "settings", nargs="*", metavar="KEY=VALUE", help="model=DIR or data=DIR, if they have moved"
        )

    methods = commands.add_parser(
        "methods", parents=[with_plugins], help="list the methods, their packages and options"
    )
    methods.set_defaults(handler=handlers.print_methods)

    commands.add_parser("keys", help="list every key of a recipe").set_defaults(handler=handlers.print_keys)

    new_plugin = commands.add_parser("new-plugin", help="write a package with a method, a recipe and a test")
    new_plugin.add_argument("directory", type=Path, metavar="NAME")
    new_plugin.set_defaults(handler=handlers.create_plugin)

    data = commands.add_parser("data", help="check your images").add_subparsers(required=True, metavar="COMMAND")
    check = data.add_parser("check", help="count the images, and list any problems")
    check.add_argument("data", metavar="DIR", help="a directory, a manifest or a Hub data set")
    check.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="as for run")
    check.add_argument("--ask", action="store_true", help="also show how well the base model knows each concept")
    check.add_argument("--quick", action="store_true", help="do not decode the images")
    check.set_defaults(handler=handlers.check_data)
    return parser
