"""Helpers for the tests of tables and reports."""

import json
from contextlib import redirect_stdout
from io import StringIO

from unlearn_plugins.cli import main
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.schemas import Results


def render_table(runs, *arguments):
    with redirect_stdout(StringIO()) as output:
        assert main(["table", str(runs), *arguments]) == 0
    return output.getvalue()


def read_tables(runs, *arguments):
    return json.loads(render_table(runs, "--format=json", *arguments))["tables"]


def read_sections(runs, *arguments):
    """Return the rows of the only table, by section title and then by label."""
    (table,) = read_tables(runs, *arguments)
    return {section["title"]: {row["method"]: row for row in section["rows"]} for section in table["sections"]}


def read_rows(runs, *arguments):
    """Return the rows of the only section, by label."""
    (rows,) = read_sections(runs, *arguments).values()
    return rows


def update_results(run, *keys, **values):
    """Set `values` in the mapping at the path `keys` of results.json, and store it through the schema and writer."""
    evaluation = EvaluationDirectory(run)
    target = results = evaluation.results.model_dump()
    for key in keys:
        target = target[key]
    target.update(values)
    evaluation.write(evaluation.read_recipe(), Results.model_validate(results), {})
    return run


def add_metric(run, metric, estimate):
    """Store `metric` as one of the main task's."""
    definitions = [*EvaluationDirectory(run).results.definitions, metric.get_definition(is_of_main_task=True)]
    update_results(run, definitions=definitions)
    return update_results(run, "metrics", **{metric.name: estimate})
