"""The README.md of an adapter or an export: its base model, scores, limits and recipe, with no path or URL."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

lazy from huggingface_hub import ModelCard, ModelCardData

from unlearn_plugins.config.identity import select_settings
from unlearn_plugins.config.schema import HUB_NAME, Recipe
from unlearn_plugins.core.net_score import NET_SCORE, estimate_net_scores, select_net_score_terms
from unlearn_plugins.core.worst_case import WORST_CASE, estimate_worst_cases
from unlearn_plugins.report.grids import make_estimate_cell
from unlearn_plugins.report.text_formats import escape_markdown
from unlearn_plugins.storage.documents import Document
from unlearn_plugins.storage.private_paths import get_public_name, redact_locations
from unlearn_plugins.storage.schemas import PUBLIC_FORGET, Estimate, MetricDefinition, Results
from unlearn_plugins.utils.terminal import to_single_line

_EVALUATOR_KEYS = ("attacks", "attack_options.", "task_options.")
_GENERAL_LIMITS = (
    "The scores come from one seed and one held-out test set. Other inputs, prompts or languages may recover the "
    "concept.",
    "A model that no longer names or shows a concept may still encode it. Fine-tuning may restore it.",
    "The base model's licence, limits and biases still apply.",
)


@dataclass(frozen=True, kw_only=True)
class CardSubject:
    """The files that a card describes."""

    is_adapter: bool
    library_name: str | None
    pipeline_tag: str | None
    notes: Sequence[str]
    """Plain-text sentences on loading and using the files."""


def render_model_card(
    subject: CardSubject, results: Results, recipe: Recipe, training: Document, collapse_reason: str | None
) -> str:
    is_on_hub = bool(HUB_NAME.fullmatch(results.model.name))
    metadata = ModelCardData(
        base_model=results.model.name if is_on_hub else None,  # The Hub rejects any other value.
        base_model_relation=("adapter" if subject.is_adapter else "finetune") if is_on_hub else None,
        library_name=subject.library_name,
        pipeline_tag=subject.pipeline_tag,
        tags=["machine-unlearning", "unlearn-plugins"],
    )
    model_name, concepts = escape_markdown(get_public_name(results.model.name)), ", ".join(_get_public_forget(results))
    origin = f"revision {results.model.revision}" if is_on_hub else f"local, fingerprint {results.model.fingerprint}"
    lines = [
        f"# {model_name}, unlearned: {escape_markdown(concepts)}",
        "",
        f"{'An adapter for' if subject.is_adapter else 'Edited weights of'} the base model {model_name} "
        + escape_markdown(
            f"({origin}), meant to forget {concepts}. Written by unlearn-plugins "
            f"{results.versions.get('unlearn-plugins', '')}, with the method {results.method}."
        ),
        *_render_collapse_warning(collapse_reason),
        *_render_section("Use", _render_list(subject.notes)),
        *_render_section("Scores", _render_scores(results)),
        *_render_section("Limits", _render_list(_list_limits(results))),
        *_render_section("Recipe", _render_settings(_collect_settings(results, recipe, training))),
    ]
    return str(ModelCard("\n".join(["---", metadata.to_yaml(), "---", "", *lines, ""])))


def _get_public_forget(results: Results) -> list[str]:
    description = (results.model_extra or {}).get(PUBLIC_FORGET)
    return [str(description)] if description else results.forget


def _render_collapse_warning(reason: str | None) -> list[str]:
    if reason is None:
        return []
    text = f"{redact_locations(reason)}. The forgetting scores come from a damaged model."
    return ["", f"**Collapsed**: {escape_markdown(text)}"]


def _render_section(heading: str, lines: Iterator[str]) -> list[str]:
    return ["", f"## {heading}", "", *lines]


def _render_list(sentences: Sequence[str]) -> Iterator[str]:
    return (f"- {escape_markdown(sentence)}" for sentence in sentences)


def _render_scores(results: Results) -> Iterator[str]:
    dtype = escape_markdown(results.hardware["dtype"])
    yield f"Measured in {dtype}, with 95% intervals. Arrows show which is better."
    yield from ("", "| Metric | Base model | Unlearned | n | Meaning |", "|---|---|---|---|---|")
    for metric in results.definitions:
        before, after = results.base.get(metric.name), results.metrics.get(metric.name)
        if before and after and (not metric.hidden_at_zero or before.value or after.value):
            yield _render_score_row(metric, (before, after), str(after.n or 0))
    if select_net_score_terms(results.definitions):
        yield _render_score_row(NET_SCORE, estimate_net_scores(results), "")
    if worst_cases := estimate_worst_cases(results):
        yield _render_score_row(WORST_CASE, worst_cases, "")


def _render_score_row(metric: MetricDefinition, estimates: Sequence[Estimate | None], trial_count: str) -> str:
    """A label qualifies its value, as `lower bound` does. That of a damage metric may name a retained concept."""
    values = []
    for cell in (make_estimate_cell(estimate, metric) for estimate in estimates):
        label = f" ({_escape_public_text(cell.label)})" if cell.label and not metric.measures_damage else ""
        values.append(cell.text + cell.interval_suffix + label)
    columns = [_escape_public_text(metric.title), *values, trial_count, _escape_public_text(metric.description)]
    return f"| {' | '.join(columns)} |"


def _escape_public_text(text: str) -> str:
    return escape_markdown(redact_locations(text))


def _list_limits(results: Results) -> list[str]:
    limits = list(_GENERAL_LIMITS)
    measured = {name for name, estimate in results.metrics.items() if estimate.value is not None}
    if unmeasured := [
        redact_locations(metric.heading) for metric in results.definitions if metric.name not in measured
    ]:
        limits.append(f"Not measured: {', '.join(unmeasured)}.")
    if count := len(results.warnings):  # Their text names the user's files.
        limits.append(f"The run had {count} warning{'s' * (count > 1)} about its data, which may bias the scores.")
    return limits


def _collect_settings(results: Results, recipe: Recipe, training: Document) -> dict[str, Any]:
    """The keys that training and scoring read, with the values that tuning chose."""
    scoring = select_settings(recipe, (*_EVALUATOR_KEYS, "diffusion." if recipe.diffusion else "eval."))
    tuning = training.get("tuning")
    chosen = tuning.get("chosen", {}) if isinstance(tuning, dict) else {}
    settings = results.settings | scoring | {f"{key} (tuned)": value for key, value in chosen.items()}
    public_settings = redact_locations(
        {key: value for key, value in settings.items() if not key.startswith("endpoint.")}
    )
    return public_settings | {"model": get_public_name(results.model.name), "forget": _get_public_forget(results)}


def _render_settings(settings: dict[str, Any]) -> Iterator[str]:
    """An indented code block, which no value can close."""
    for key, value in settings.items():
        yield "    " + to_single_line(f"{key}: {json.dumps(value, ensure_ascii=False)}")
