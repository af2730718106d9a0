"""Renders the HTML report: one self-contained file, without scripts or network requests."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from unlearn_plugins.core.statistics import HARMONIC_MEAN
from unlearn_plugins.report.comparison import Comparison
from unlearn_plugins.report.gallery import (
    ImageLoader,
    select_gallery_items,
    select_generated_images,
    select_revival_samples,
)
from unlearn_plugins.report.grids import make_grids
from unlearn_plugins.report.options import DEFAULT_PARTS
from unlearn_plugins.report.plots import plot_loss_curves, plot_net_trade_off, plot_revival_curves, plot_trade_off
from unlearn_plugins.report.revivals import RevivalGroup
from unlearn_plugins.report.runs import RunRecord
from unlearn_plugins.utils.terminal import escape_control_characters

_MAX_SHOWN = 12


def format_html(comparisons: Sequence[Comparison], notes: list[str], images: ImageLoader | None) -> str:
    environment = Environment(
        loader=PackageLoader("unlearn_plugins.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "printable": escape_control_characters,
    }
    contexts = [_build_context(comparison, images) for comparison in comparisons]
    return environment.get_template("page.html.jinja").render(comparisons=contexts, notes=notes, max_shown=_MAX_SHOWN)


def _build_context(comparison: Comparison, images: ImageLoader | None) -> dict[str, Any]:
    variants = dict(islice(comparison.variants.items(), _MAX_SHOWN))
    trained = {label: [run for run in runs if run.training.get("losses")] for label, runs in variants.items()}
    trained = {label: runs for label, runs in trained.items() if runs}
    concepts: dict[str, dict[str, RunRecord]] = {}
    for label, runs in variants.items():
        for run in runs:
            concepts.setdefault(run.concept, {}).setdefault(label, run)
    shown = dict(islice(concepts.items(), _MAX_SHOWN))
    gallery, generated = {}, {}
    if comparison.sample_type == "answers":
        gallery = {concept: select_gallery_items(runs, images) for concept, runs in shown.items()}
    elif comparison.sample_type == "images" and images:
        generated = {concept: select_generated_images(runs, images) for concept, runs in shown.items()}
    sections, has_summary = comparison.sections[-_MAX_SHOWN:], HARMONIC_MEAN in comparison.columns
    has_net_score = any(row.net_score for section in sections for row in section.rows)
    return {
        "title": comparison.title,
        "grids": make_grids(comparison, DEFAULT_PARTS),
        "trade_off": plot_trade_off(sections, list(variants), comparison.columns) if has_summary else None,
        "net_trade_off": plot_net_trade_off(sections, list(variants)) if has_net_score else None,
        "losses": plot_loss_curves(trained) if trained else None,
        "revivals": [_build_revival(group, images, comparison) for group in comparison.revival_groups[:_MAX_SHOWN]],
        "gallery": gallery,
        "generated_images": generated,
        "is_truncated": max(len(comparison.variants), len(comparison.sections), len(concepts)) > _MAX_SHOWN,
    }


def _build_revival(group: RevivalGroup, images: ImageLoader | None, comparison: Comparison) -> dict[str, Any]:
    group = replace(group, members=dict(islice(group.members.items(), _MAX_SHOWN)))
    samples = {label: select_revival_samples(revival, images) for label, revival in group.members.items()}
    description = next((record for record in next(iter(samples.values()))["before"] if "answer" in record), None)
    thumbnail = images.load_test_image(comparison.runs[0].evaluation, description) if images and description else None
    return {"title": group.title, "curves": plot_revival_curves(group), "samples": samples, "thumbnail": thumbnail}
