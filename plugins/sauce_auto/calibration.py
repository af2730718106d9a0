"""Fits a gate and a change for each concept, and chooses the change's strength on validation images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from unlearn_plugins import Change, Job, LabelledImage, LatentEdit, Study, hold_out

from .attribution import learn_change
from .gate import fit_gate
from .options import SauceAutoOptions

_STRENGTHS = (1.0, 1.25, 1.6, 2.0)


def calibrate_edit(job: Job, study: Study, options: SauceAutoOptions) -> tuple[LatentEdit, dict[str, Any]]:
    concepts, seed, step_counter = job.train.by_concept(), job.recipe.seed, count(1)
    total_steps = options.steps * len(concepts)
    changes: dict[str, Change] = {}
    reports: dict[str, dict[str, Any]] = {}
    for name, images in concepts.items():
        groups = [job.train.retain, job.train.other if options.spare_other_domains else []]
        negative_groups = [study.means(group) for group in groups if group]
        gate = fit_gate(study.means(images), negative_groups, options.budget / len(concepts), seed)

        validation_images, training_images = hold_out(images, options.validation_images, seed)
        change = learn_change(
            job,
            study,
            training_images,
            gate.classifier.selective_latents,
            options.steps,
            lambda loss: job.on_step(next(step_counter), total_steps, loss),
        )
        trials = _evaluate_strengths(job, study, change, validation_images)
        strength = min(trials, key=lambda trial: trial["failed"])["strength"]
        changes[name] = replace(
            _scale_change(change, strength),
            gate_latents=gate.classifier.latents,
            gate_weights=gate.classifier.weights,
            gate_threshold=torch.tensor(gate.threshold) - gate.classifier.bias,
        )
        reports[name] = {
            "latents": len(change.latents),
            "strength": strength,
            "validation": trials,
            "caught": gate.true_positive_rate,
            "spent": gate.false_positive_rate,
        }
    summary = [line for name, report in reports.items() for line in _describe_calibration(name, report)]
    tuning = {
        "chosen": {f"strength for {name}": report["strength"] for name, report in reports.items()},
        "tried": sum(len(report["validation"]) for report in reports.values()),
        "steps": total_steps,
        "within_budget": sum(report["spent"] for report in reports.values()) <= options.budget,
    }
    metadata = {"steps": total_steps, "tuning": tuning, "calibration": reports, "summary": summary}
    return LatentEdit(study.sae, changes, keeps_error=True), metadata


def _scale_change(change: Change, strength: float) -> Change:
    assert change.steering is not None
    return replace(change, gammas=1 + strength * (change.gammas - 1), steering=strength * change.steering)


def _evaluate_strengths(
    job: Job, study: Study, change: Change, images: Sequence[LabelledImage]
) -> list[dict[str, float]]:
    """Counts, for each strength that is tried, the images that leak the concept or get a degenerate answer.

    Higher strengths degrade answers, so the next one is tried only after a leak, and only on the failing images.
    """
    failing_images, trials = list(images), []
    for strength in _STRENGTHS:
        edit = LatentEdit(study.sae, {"": _scale_change(change, strength)}, keeps_error=True)
        split = replace(job.train, forget=failing_images, retain=[], other=[])
        answers = job.evaluate(job.model.trying(edit.to(job.model.network.device)), split)
        failing_images = list(
            dict.fromkeys(answer.probe.image for answer in answers if answer.correct or answer.degenerate)
        )
        trials.append({"strength": strength, "asked": len(split.forget), "failed": len(failing_images)})
        if not any(answer.correct for answer in answers):
            break
    return trials


def _describe_calibration(name: str, report: dict[str, Any]) -> list[tuple[str, str]]:
    trials = ("{failed} of {asked} at strength {strength:g}".format(**trial) for trial in report["validation"])
    return [
        ("Edit", f"{name}: {report['latents']} latents at strength {report['strength']:g}"),
        ("", f"validation images that failed: {', then '.join(trials)}"),
        ("", f"it acts on {report['caught']:.0f}% of its held-out images, and on {report['spent']:.1f}% of the others"),
    ]
