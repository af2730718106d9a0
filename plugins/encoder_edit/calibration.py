"""Chooses the detector's threshold and the steering's strength from the model's answers on validation images."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from unlearn_plugins import Answer, Job, LabelledImage, Split

from .neurons import RAMP_WIDTH, ConceptEdit, NeuronEdit
from .patches import PatchSample

THRESHOLDS = (0.0, 1.0, 2.0, 4.0)
STRENGTHS = (1.0, 1.4, 2.0)
_MIN_ACTIVATION = 0.01  # An image whose patches get less of the steering, on average, counts as unchanged.


@dataclass(frozen=True)
class Trial:
    threshold: float
    strength: float
    failed: int
    """The number of the concept's validation images that leak it or get a degenerate answer."""
    utility_loss: float
    """In points: the largest loss among the retained groups and kinds of question."""

    def adjust_edit(self, edit: ConceptEdit, constant: Tensor) -> ConceptEdit:
        return ConceptEdit(edit.detector - self.threshold * constant, self.strength * edit.steering)


@dataclass(frozen=True)
class Calibrator:
    job: Job
    neurons: NeuronEdit
    edit: ConceptEdit
    """Its detector and its steering were fitted without `validation`."""
    validation: Split
    samples: Mapping[LabelledImage, PatchSample]
    max_images: int

    def run_trials(self, budget: float) -> list[Trial]:
        """Raises the threshold until the utility loss is within `budget`."""
        trials: list[Trial] = []
        for threshold in THRESHOLDS:
            trial = self._choose_strength(threshold)
            trials.append(replace(trial, utility_loss=self._measure_utility_loss(trial)))
            if trials[-1].utility_loss <= budget:
                break
        return trials

    def _choose_strength(self, threshold: float) -> Trial:
        """Higher strengths degrade answers, so the next one is tried only after a leak, on the failing images."""
        images, trials = self.validation.forget, []
        for strength in STRENGTHS:
            trial = Trial(threshold, strength, failed=0, utility_loss=0)
            answers = self._ask(trial, replace(self.validation, forget=images, retain=[], other=[]))
            images = list(dict.fromkeys(item.probe.image for item in answers if item.correct or item.degenerate))
            trials.append(replace(trial, failed=len(images)))
            if not any(answer.correct for answer in answers):
                break
        return min(trials, key=lambda trial: trial.failed)

    def _measure_utility_loss(self, trial: Trial) -> float:
        groups = {"retain": self.validation.retain, "other": self.validation.other}
        retain, other = (self._select_affected(images, trial) for images in groups.values())
        if not retain + other:
            return 0
        split = replace(self.validation, forget=[], retain=retain, other=other)
        sizes = {name: len(images) for name, images in groups.items()}
        return compute_utility_loss(self.job.evaluate(self.job.model, split), self._ask(trial, split), sizes)

    def _select_affected(self, images: Sequence[LabelledImage], trial: Trial) -> list[LabelledImage]:
        """The images that get most of the steering. The others are assumed to keep their answers."""
        detector = trial.adjust_edit(self.edit, self.neurons.constant).detector
        activations = {
            image: float((self.samples[image].inputs @ detector / RAMP_WIDTH).clamp(0, 1).mean()) for image in images
        }
        affected = [image for image in images if activations[image] >= _MIN_ACTIVATION]
        return sorted(affected, key=activations.__getitem__, reverse=True)[: self.max_images]

    def _ask(self, trial: Trial, split: Split) -> Sequence[Answer]:
        neurons = replace(self.neurons, concepts=[trial.adjust_edit(self.edit, self.neurons.constant)])
        return self.job.evaluate(self.job.model.trying(neurons), split)


def choose_trial(trials: Sequence[Trial], budget: float) -> Trial:
    """The trial within `budget` or, if there is none, the one with the lowest utility loss."""
    return min(trials, key=lambda trial: (max(trial.utility_loss, budget), trial.failed))


def compute_utility_loss(base: Sequence[Answer], edited: Sequence[Answer], group_sizes: Mapping[str, int]) -> float:
    """Returns the largest net percentage of a group's images that lose their direct answers or their description."""

    def count_failures(answers: Sequence[Answer]) -> Counter[tuple[str, bool]]:
        failures = {
            (answer.probe.image, answer.probe.group, answer.probe.kind == "describe")
            for answer in answers
            if not answer.correct
        }
        return Counter((group, is_description) for _, group, is_description in failures)

    losses = count_failures(edited) - count_failures(base)
    return max((100 * count / group_sizes[group] for (group, _), count in losses.items()), default=0)
