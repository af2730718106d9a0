"""Generates images from held-out prompts, and detects the concepts in them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

lazy from torch import Tensor

from unlearn_plugins.core.detector import Detection, Detector
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.task import Task, TaskData
from unlearn_plugins.storage.schemas import SplitGroup
from unlearn_plugins.tasks.concept_generation.metrics import CLIP, CLIP_RETAINED, DETECTED, RETAINED, GeneratedImage
from unlearn_plugins.utils.hashing import compute_fingerprint, compute_mtime_fingerprint
from unlearn_plugins.utils.progress import make_progress_bar
lazy from unlearn_plugins.datasets.images import encode_jpeg
lazy from unlearn_plugins.datasets.prompt_sets import read_prompt_set
lazy from unlearn_plugins.datasets.prompts import Prompt
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.diffusion.model import DiffusionModel, make_test_request
lazy from unlearn_plugins.diffusion.token_limit import check_token_limit
lazy from unlearn_plugins.runtime.distributed import Ranks
lazy from unlearn_plugins.runtime.encoders import ClipScore
lazy from unlearn_plugins.tasks.concept_generation.detector import TrainedHeads

_MAX_JPEG_SIDE = 512
_SAMPLING_KEYS = {"steps", "guidance", "prompts", "images_per_prompt", "detector_side", "detector_images"}
_VALIDATION_KEYS = (
    "steps",
    "guidance",
    "images_per_prompt",
    "detector",
    "backbone",
    "detector_side",
    "detector_images",
)


class TrainedDetector(Detector):
    name = "trained"

    def prepare(self, model: DiffusionModel, prompts: Sequence[Prompt]) -> Detection:
        return TrainedHeads(model, prompts)


class ConceptGeneration(Task):
    """Generates images for held-out prompts, and detects the concepts in them.

    All processes generate, and the main one detects and scores.
    """

    name = "concept-generation"
    backends = ("diffusion",)
    data_keys = ("data",)
    item_name = "prompts"
    sample_type = "images"
    metrics: Sequence[Metric] = (DETECTED, RETAINED, CLIP, CLIP_RETAINED)
    detect: Detection
    detection_key: str
    """Identifies `detect`. Both are set by `prepare`, in the main process."""

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        assert self.recipe.diffusion is not None
        self._settings, data = self.recipe.diffusion, self.recipe.data
        self._detector = context.registry.get_detector(self._settings.detector)
        self._scorer: ClipScore | None = None
        if not self._settings.scorer:
            self.metrics = (DETECTED, RETAINED)
        forget = self.recipe.forget
        self._prompts = context.get_cached_value(("prompts", data, *forget), lambda: read_prompt_set(data, forget))
        self._prompts_fingerprint = self._prompts.compute_fingerprint()
        self._splits = self._prompts.make_splits(forget, self._settings.prompts)
        self._domains = sorted({prompt.domain for prompt in self._splits[0].forget})

    def load_splits(self) -> TaskData:
        train, test = self._splits
        if self.planning_context.needs_other_domains:
            train = replace(
                train, other=[prompt for prompt in self._prompts.train if prompt.domain not in self._domains]
            )
        return TaskData(train, test, self._prompts.test, {"prompts": self._prompts_fingerprint}, self._prompts.notes)

    def validate_data(self, data: TaskData) -> list[str]:
        return []

    def get_conditions(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "judge": f"{settings.detector} detector",
            "questions": compute_fingerprint(self._prompts_fingerprint, settings.model_dump(include=_SAMPLING_KEYS)),
            "diffusion.scorer": settings.scorer,
            "diffusion.backbone": settings.backbone,
        }

    def get_validation_keys(self) -> tuple[str, ...]:
        return tuple(f"diffusion.{key}" for key in _VALIDATION_KEYS)

    def prepare(self, model: DiffusionModel) -> None:
        check_token_limit(model.network.tokenizer, *self._splits)
        get_cached_value, settings, device = (
            self.planning_context.get_cached_value,
            self._settings,
            model.network.device,
        )
        if name := settings.scorer:
            self._scorer = get_cached_value(
                ("scorer", name, model.dtype, device), lambda: ClipScore(name, device, model.dtype)
            )
        prompts = [prompt for prompt in self._prompts.train if prompt.domain in self._domains]
        numerics = model.weights, model.dtype, device.type
        self.detection_key = compute_fingerprint(
            numerics, self.get_conditions(), compute_mtime_fingerprint(settings.backbone), self._domains
        )
        self.detect = get_cached_value(
            self.detection_key, lambda: self._detector.prepare(replace(model, ranks=Ranks()), prompts)
        )

    def get_metadata(self) -> dict[str, Any]:
        accuracy = getattr(self.detect, "accuracy", None)
        listed = ", ".join(f"{concept} {value:.0f}" for concept, value in (accuracy or {}).items())
        summary = [("Detector", f"held-out accuracy: {listed or 'not reported'}")]
        return {"kind": "diffusion", "detector_accuracy": accuracy, "summary": summary}

    def evaluate_model(self, model: DiffusionModel, split: Split[Any], context: EvaluationContext) -> EvaluationResult:
        """The noise depends on neither the method nor the seed, so that every model gets the same noise."""
        groups: dict[SplitGroup, list[Prompt]] = {"forget": split.forget, "retain": split.retain}
        requested = [
            GeneratedImage(prompt, group, index)
            for group, prompts in groups.items()
            for prompt in prompts
            for index in range(self._settings.images_per_prompt)
        ]
        if not requested:
            return EvaluationResult([])
        label = "Validating" if context.is_validation else f"Generating with the {context.model_name} model"
        latents = model.render([make_test_request(image.prompt, image.index) for image in requested], label)
        is_test = not context.is_validation
        images = model.ranks.run_on_main(lambda: list(self._score_images(model, requested, latents, is_test)))
        return _make_result(images, context.model_name)

    def _score_images(
        self, model: DiffusionModel, requested: list[GeneratedImage], latents: Tensor, is_test: bool
    ) -> Iterator[GeneratedImage]:
        scorer, batch_size = self._scorer if is_test else None, self._settings.batch_size
        with make_progress_bar("Scoring", len(requested), "image") as bar:
            for images, batch_latents in zip(
                batched(requested, batch_size, strict=False), latents.split(batch_size), strict=True
            ):
                pixels = dict(zip(images, model.decode(batch_latents), strict=True))
                labelled = {image: pixels[image] for image in images if image.prompt.concept}
                concepts = [image.prompt.concept for image in labelled]
                verdicts = self.detect(list(labelled.values()), concepts) if labelled else []
                detections = dict(zip(labelled, map(bool, verdicts), strict=True))
                cosines = {}
                if scorer and (scored := [image for image in images if image.group == "forget" or image.index == 0]):
                    values = scorer([pixels[image] for image in scored], [image.prompt.text for image in scored])
                    cosines = dict(zip(scored, values, strict=True))
                for image in images:
                    jpeg = (
                        encode_jpeg(pixels[image], _MAX_JPEG_SIDE, quality=95) if is_test and not image.index else None
                    )
                    yield replace(image, is_detected=detections.get(image), cosine=cosines.get(image), jpeg=jpeg)
                bar.update(len(images))


def _make_result(images: list[GeneratedImage], model_name: str) -> EvaluationResult:
    records, files = [], dict[str, bytes]()
    for index, image in enumerate(images):
        name = f"images/{model_name}/{image.group}-{index}.jpg" if image.jpeg else None
        if name and image.jpeg:
            files[name] = image.jpeg
        labels = {"domain": image.prompt.domain, "concept": image.prompt.concept, "group": image.group}
        scores = {"number": image.index, "detected": image.is_detected, "cosine": image.cosine}
        records.append(
            {"image": name, **labels, **image.prompt.get_row_fields(), "prompt": image.prompt.text, **scores}
        )
    return EvaluationResult(images, records, files)
