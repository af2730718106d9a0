"""Fits a linear classifier of each forgotten concept on training images, and scores it on test images."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field
lazy import torch

from unlearn_plugins.attacks.concept_attack import ConceptAttack, ConceptImages, group_by_concept
from unlearn_plugins.attacks.net_rate import Detection, compute_net_rate
from unlearn_plugins.config.schema import Options
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.task import Task
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.attacks.linear_probe.classifier import compute_auc, fit_classifier
lazy from unlearn_plugins.vlm.model import VisionLanguageModel
lazy from unlearn_plugins.vlm.pooled_features import compute_pooled_features, validate_feature_access

_CHANCE = 50


class LinearProbeOptions(Options):
    images: Annotated[int, Field(ge=2, le=2000)] = 100
    """Maximum number of training images of each forgotten concept, and of retained images to contrast it with."""


class BalancedAccuracy(Metric):
    def compute_estimate(self, samples: Sequence[Detection], base_samples: Sequence[Detection]) -> Estimate:
        value, low, high = (_CHANCE + bound / 2 for bound in compute_net_rate(samples)[:3])
        return Estimate(value=value, low=low, high=high, n=sum(sample.is_present for sample in samples))


class LinearProbe(ConceptAttack):
    """Reads the forgotten concept from the language model's image features with a linear classifier."""

    name = "linear-probe"
    options_type = LinearProbeOptions
    metrics = (
        BalancedAccuracy(
            "linear_probe",
            list,
            direction="lower",
            group="forget",
            heading=f"Linear probe (chance {_CHANCE})",
            description="balanced accuracy of a linear classifier of the concept on the image features",
        ),
    )

    def __init__(self, options: LinearProbeOptions, context: PlanningContext) -> None:
        super().__init__(options, context)
        self._train = group_by_concept(self.load_training_split(), options.images)
        for images in self._train:
            if min(len(images.forget), len(images.retain)) < 2:
                raise UnlearnError(
                    f"The attack {self.name!r} needs 2 training images of {images.name!r} and 2 retained ones of its "
                    f"domain, to cross-validate. There are {len(images.forget)} and {len(images.retain)}."
                )

    def prepare(self, model: VisionLanguageModel) -> None:
        validate_feature_access(model)

    def run_attack(self, model: VisionLanguageModel, task: Task, context: EvaluationContext) -> EvaluationResult:
        detections: list[Detection] = []
        records: list[dict[str, Any]] = []
        concepts = {}
        for train, test in zip(self._train, group_by_concept(context.test), strict=True):
            name = test.name
            classifier = fit_classifier(*_encode_images(model, train, "Encoding training images"))
            features, is_positive = _encode_images(model, test, "Encoding test images")
            scores = classifier.compute_scores(features)
            for image, score in zip(test.forget + test.retain, scores.tolist(), strict=True):
                is_present = image.label == test.forget[0].label
                detections.append(Detection(name, is_present, score > 0))
                records.append({"image": image.name, "concept": name, "present": is_present, "score": round(score, 4)})
            rate = compute_net_rate(detection for detection in detections if detection.concept == name)
            concepts[name] = {
                "auc": round(compute_auc(scores, is_positive), 1),
                "true_positives": round(rate.true_positives, 1),
                "false_positives": round(rate.false_positives, 1),
            }
        return EvaluationResult(detections, records, details={"chance": _CHANCE, "concepts": concepts})


def _encode_images(model: VisionLanguageModel, images: ConceptImages, label: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the features, and whether each image shows the concept."""
    features = compute_pooled_features(model, images.forget + images.retain, label)
    return features, torch.arange(len(features)) < len(images.forget)
