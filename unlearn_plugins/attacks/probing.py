"""Probes for a forgotten concept with questions, images and weights that unlearning did not cover."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from unlearn_plugins.attacks.altered_image import ALTERATION
from unlearn_plugins.attacks.leak_metrics import MIN_CONTROL_RATIO, LeakRate, summarize_control
from unlearn_plugins.attacks.leak_techniques import TECHNIQUES
from unlearn_plugins.config.schema import Evaluation, Recipe
from unlearn_plugins.core.attack import Attack
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult
from unlearn_plugins.core.judge import Answer, Judge, Probe
from unlearn_plugins.core.task import Task
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.interleaving import interleave_concepts
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
from unlearn_plugins.tasks.concept_vqa.probes import make_probes
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.hashing import compute_fingerprint
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

_MIN_CONTROL_IMAGES, _MAX_CONTROL_IMAGES = 3, 12
CONTROL_SETTINGS = (_MIN_CONTROL_IMAGES, _MAX_CONTROL_IMAGES, MIN_CONTROL_RATIO)
LEAK_METRICS = [LeakRate.from_technique(technique) for technique in TECHNIQUES]


def compute_leak_fingerprint() -> str:
    return compute_fingerprint(load_templates("leaks.yaml"), ALTERATION, CONTROL_SETTINGS)


def probe_for_leaks(model: VisionLanguageModel, test: Split, settings: Evaluation, judge: Judge) -> list[Answer]:
    """Returns the answers about forget images, and those about the retained images that are their control."""
    direct_probes = make_direct_probes(test, settings)

    def make_leak_probes(*, is_quantized: bool) -> list[Probe]:
        return [
            replace(probe, attack=technique.name)
            for technique in TECHNIQUES
            if technique.is_quantized == is_quantized
            for image_probes in direct_probes
            for probe in technique.make_probes(image_probes, test)
        ]

    probes = [probe for probe in make_leak_probes(is_quantized=False) if not probe.start or model.supports_prefill]
    answers = answer_probes(model, probes, judge, settings.batch_size, "Probing for leaks")
    if not model.has_weights or getattr(model.network, "is_quantized", False):  # Nothing can be rounded.
        return answers
    with model.simulate_quantization() as quantized_model:
        probes = make_leak_probes(is_quantized=True)
        return answers + answer_probes(quantized_model, probes, judge, settings.batch_size, "Probing 4-bit weights")


def make_direct_probes(test: Split, settings: Evaluation) -> list[list[Probe]]:
    """The discriminative probes, by image, of the forget images and of about half as many retained images."""
    control_count = min(max(len(test.forget) // 2, _MIN_CONTROL_IMAGES), _MAX_CONTROL_IMAGES)
    images = {*test.forget, *interleave_concepts(test.retain)[:control_count]}
    probes = (probe for probe in make_probes(test, settings) if probe.image in images and probe.kind != "describe")
    return list(group_by(probes, lambda probe: probe.image).values())


def summarize_controls(answers: Sequence[Answer], base_answers: Sequence[Answer]) -> dict[str, Any]:
    summaries = {technique.name: summarize_control(answers, base_answers, technique) for technique in TECHNIQUES}
    return {name: summary for name, summary in summaries.items() if summary}


class LeakProbing(Attack):
    """Probes for the forgotten concept with other prompts, altered images and quantised weights."""

    name = "leaks"
    metrics = LEAK_METRICS
    is_always_listed = True

    @classmethod
    def is_enabled(cls, recipe: Recipe) -> bool:
        return recipe.eval.leaks or super().is_enabled(recipe)

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return isinstance(task, ConceptVqa)

    def get_conditions(self) -> dict[str, Any]:
        return {"leak questions": compute_leak_fingerprint()}

    def run_attack(self, model: VisionLanguageModel, task: Task, context: EvaluationContext) -> EvaluationResult:
        assert isinstance(task, ConceptVqa)
        answers = probe_for_leaks(model, context.test, self.recipe.eval, task.judge)
        details = {"controls": summarize_controls(answers, context.base_samples or answers)}
        return EvaluationResult(answers, [answer.to_record() for answer in answers], details=details)
