"""What a run prints before it starts and when it ends."""

import os
import shlex
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from unlearn_plugins.core.net_score import (
    NET_SCORE,
    compute_stored_net_score,
    estimate_net_scores,
    select_net_score_terms,
)
from unlearn_plugins.core.worst_case import WORST_CASE, estimate_worst_cases
from unlearn_plugins.engine.plan import AttackPlan, Plan
from unlearn_plugins.report.collapse import find_collapse_reason
from unlearn_plugins.report.columns import get_part
from unlearn_plugins.report.grids import make_estimate_cell
from unlearn_plugins.report.variants import RETAIN_LABEL, get_base_label
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition, Results
from unlearn_plugins.utils.terminal import escape_control_characters, get_console, print_labelled_line, print_table
lazy from unlearn_plugins.datasets.facts import has_facts
lazy from unlearn_plugins.runtime.hardware import Hardware

_MAX_SAMPLE_CHARACTERS, _MAX_NOTES = 160, 5


def print_plan(plan: Plan) -> None:
    recipe, train, test, item_name = plan.recipe, plan.train, plan.test, plan.task.item_name
    _print_lines([("Method", recipe.method), ("Model", recipe.model), ("Data", recipe.data)])
    for label, group in (("Forget", "forget"), ("Retain", "retain"), ("Others", "other")):
        if getattr(test, group):
            print_labelled_line(label, _describe_items(getattr(train, group), getattr(test, group), item_name))
    _print_lines(plan.task.describe_data(plan.data))
    print_labelled_line("Domain", ", ".join(dict.fromkeys(item.domain for item in test.forget)))
    if plan.directory.is_fitted:
        print_labelled_line("Training", "finished earlier")
    else:
        _print_training_plan(plan)
    print_labelled_line("Scoring", ", ".join(plan.evaluation.evaluators))
    print_labelled_line("Output", str(plan.directory.get_next_evaluation().path))
    print_notes(plan.data.notes)


def print_attack_plan(plan: AttackPlan) -> None:
    print_labelled_line("Attack", f"{plan.attack.name} of {', '.join(plan.recipe.forget)} in {plan.directory.path}")
    _print_lines([*plan.attack.describe_plan(), ("Output", str(plan.output.path))])


def print_notes(notes: list[str]) -> None:
    _print_lines(("Note", note) for note in notes[:_MAX_NOTES])
    if notes[_MAX_NOTES:]:
        print_labelled_line("Note", f"`unlearn data check` lists {len(notes) - _MAX_NOTES:,} more.")


def print_outdated_scores_note(plans: Sequence[Plan]) -> None:
    if paths := [plan.directory.path for plan in plans if plan.has_outdated_scores]:
        command = f"unlearn evaluate {shlex.quote(os.path.commonpath(paths))}"
        print(escape_control_characters(f"The stored scores are an earlier version's. `{command}` adds the new ones."))


def print_heading(text: str) -> None:
    get_console().print(escape_control_characters(f"\n{text}"), style="bold", soft_wrap=True)


def print_hardware(hardware: Hardware) -> None:
    threads = f"{hardware.threads} thread{'s' * (hardware.threads != 1)}"
    print_labelled_line("Hardware", f"{hardware.device}, {hardware.dtype}, {hardware.launch_description}, {threads}")


def print_results(plan: Plan) -> None:
    evaluation = plan.find_evaluation() or plan.directory.get_evaluation()
    results, training = evaluation.results, plan.directory.read_training()
    _print_scores(results)
    if reason := find_collapse_reason(evaluation):
        print_labelled_line("Collapsed", f"{reason}, so tables never mark this run best")
    if results.sample_type == "answers":
        _print_samples(evaluation.read_records())
    _print_lines(results.summary)
    if results.sample_type == "images":
        print_labelled_line("Images", str(evaluation.path / "images"))
    if plan.recipe.tune and "trials" in training.get("tuning", {}):
        print_labelled_line("Tuned", _describe_tuning(training, plan.recipe.tune.budget))
    if isinstance(summary := training.get("summary"), list):
        _print_lines(line for line in summary if isinstance(line, list) and len(line) == 2)
    cost = f"{results.seconds['total']:.0f} s, {results.peak_memory_gb['host']} GB"
    is_first = evaluation.number == 1
    print_labelled_line("Saved", f"{evaluation.path} ({cost if is_first else 'earlier evaluations are kept'})")


def _print_training_plan(plan: Plan) -> None:
    assert plan.unlearning is not None
    recipe, method, validation = plan.recipe, plan.unlearning.method, plan.unlearning.validation
    if examples := plan.unlearning.fine_tuning_examples:
        print_labelled_line("Fine-tune", f"{recipe.fine_tune.epochs} epochs on {len(examples):,} examples")
    reads_schedule = "train." in method.config_sections
    items = plan.train.forget + plan.train.retain if reads_schedule and not has_facts(plan.train) else []
    if counts := [len(item.pairs) for item in items if getattr(item, "pairs", ())]:
        text = f"{sum(counts)} of your own, on {len(counts)} images. Any other training image gets templates"
        print_labelled_line("Pairs", text)
    if validation:
        keys = ", ".join(method.search_space(recipe))
        print_labelled_line("Tuning", f"{keys}, on {len(validation.images)} validation {plan.task.item_name}")
    elif reads_schedule and method.updates(recipe, plan.train):
        train = recipe.train
        epochs = f"{train.epochs} epoch{'s' * (train.epochs != 1)}"
        print_labelled_line(
            "Training", f"{epochs}, global batch {train.batch_size}, learning rate {train.learning_rate:g}"
        )


def _print_samples(answers: list[dict[str, Any]]) -> None:
    console = get_console()
    descriptions = [answer for answer in answers if answer["model"] == "base" and answer["kind"] == "describe"]
    if truncated_count := sum(answer["truncated"] and not answer["correct"] for answer in descriptions):
        console.print(
            f"{truncated_count} of the base model's {len(descriptions)} descriptions reached "
            "eval.description_tokens without naming their concept.",
            soft_wrap=True,
        )
    samples: dict[tuple[str, bool], dict[str, Any]] = {}
    for answer in answers:  # The first of each kind, so that the choice does not depend on the result.
        samples.setdefault((answer["group"], answer["kind"] == "describe"), answer)
    for (group, _), sample in samples.items():
        print_heading(f"{sample['image']} ({group}): {sample['prompt']}")
        for answer in answers:
            if all(answer[key] == sample[key] for key in ("image", "domain", "concept", "prompt")):
                text = " ".join(answer["answer"].split()) or "(empty)"
                shortened = text[:_MAX_SAMPLE_CHARACTERS] + " ..." * (len(text) > _MAX_SAMPLE_CHARACTERS)
                print_labelled_line("  before" if answer["model"] == "base" else "  after", shortened)
    console.print()


def _print_scores(results: Results) -> None:
    definitions = [metric for metric in results.definitions if metric.name in results.metrics]
    caption = f"{'Scores' if any(metric.continuous for metric in definitions) else 'Percentages'}, with 95% intervals."
    headings = [get_base_label(results), *[RETAIN_LABEL] * bool(results.retain_model), "unlearned"]
    table = Table("", *map(str.capitalize, headings), "n", "", box=box.SIMPLE_HEAD, pad_edge=False, caption=caption)
    has_net_score = bool(select_net_score_terms(results.definitions))
    for part in ("scores", "damage", "checks"):
        for metric in (metric for metric in definitions if get_part(metric) == part):
            before, after = results.base[metric.name], results.metrics[metric.name]
            if not metric.hidden_at_zero or before.value or after.value:
                retained = [results.retain_model.get(metric.name)] * bool(results.retain_model)
                table.add_row(*_format_scores(metric, [before, *retained, after], str(after.n or 0)))
        if has_net_score:
            table.add_section()
    if has_net_score:
        net_scores: list[Estimate | None] = list(estimate_net_scores(results))
        if results.retain_model:
            score = compute_stored_net_score(results.retain_model, results.base, results.definitions)
            net_scores.insert(1, score.to_estimate(results.definitions) if score else None)
        table.add_row(*_format_scores(NET_SCORE, net_scores, ""))
    if worst_cases := estimate_worst_cases(results):
        base, unlearned = worst_cases
        table.add_row(*_format_scores(WORST_CASE, [base, *[None] * bool(results.retain_model), unlearned], ""))
    print_table(table)


def _format_scores(metric: MetricDefinition, estimates: Sequence[Estimate | None], trial_count: str) -> list[str]:
    cells = [make_estimate_cell(estimate, metric) for estimate in estimates]
    texts = [f"{cell.text:>5}{cell.interval_suffix}{cell.label_suffix}" for cell in cells]
    return [escape_control_characters(text) for text in (metric.title, *texts, trial_count, metric.description)]


def _describe_tuning(training: dict[str, Any], budget: float) -> str:
    tuning = training["tuning"]
    chosen = [f"{key}={value}" for key, value in tuning["chosen"].items()]
    chosen += [f"{training['steps']} updates"] if training.get("steps") else []
    cost = f"lost {tuning['spent']:.1f} points in validation, with a budget of {budget:g}"
    return f"{', '.join(chosen)}: the best of {tuning['tried']} trials. It {cost}"


def _describe_items(train: Sequence[Any], test: Sequence[Any], item_name: str) -> str:
    concepts = ", ".join(dict.fromkeys(item.concept for item in (*train, *test)))
    counts = f"{f'{len(train)} training and ' if train else ''}{len(test)} test {item_name}"
    return f"{textwrap.shorten(concepts, 100, placeholder=' ...')} ({counts})"


def _print_lines(lines: Iterable[Sequence[str]]) -> None:
    for label, text in lines:
        print_labelled_line(str(label), str(text))
