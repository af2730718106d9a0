"""Fits one pair of neurons for each concept, and saves them as an adapter."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count, cycle, islice
from random import Random
from typing import Any

from torch import Tensor

from unlearn_plugins import Job, LabelledImage, Split, hold_out, interleave_concepts, subsample_images

from .calibration import Calibrator, Trial, choose_trial
from .collages import Collage, make_collages
from .detector import Whitening, fit_detector
from .neurons import NEURONS_PER_CONCEPT, ConceptEdit, NeuronEdit, select_neurons
from .options import EncoderEditOptions
from .patches import PatchSampler, join_inputs, join_outputs, select_similar
from .steering import compute_mean_difference, train_steering
from .targets import make_targets

_MAX_GROUP_IMAGES = 512
_STEPS_PER_IMAGE = 3  # Half of the steps use collages, so an image is used about one and a half times.
_MAX_NEURON_SELECTION_PATCHES = 4096


@dataclass(frozen=True)
class _ConceptData:
    training: Split
    validation: Split
    collages: list[Collage]


def fit_neurons(job: Job, options: EncoderEditOptions) -> dict[str, Any]:
    """Every rank encodes a shard of the images, and the main rank then fits."""
    data = _prepare_data(job, options)
    images = [image for item in data.values() for image in (*item.training.images, *item.validation.images)]
    images += [collage.image for item in data.values() for collage in item.collages]
    job.model.network.requires_grad_(False)
    job.model.prepare_activations(images, "Encoding training images")
    return job.model.ranks.run_on_main(lambda: _Fitter(job.for_single_process(), options, data).fit())


def _prepare_data(job: Job, options: EncoderEditOptions) -> dict[str, _ConceptData]:
    seed, retain = job.recipe.seed, _limit_images(job.train.retain, options.retain_images)
    retain_digests = {image.digest for image in retain}
    other = _limit_images(job.train.other, options.retain_images) if options.spare_other_domains else []
    other = [image for image in other if image.digest not in retain_digests]
    (validation_retain, retain), (validation_other, other) = (
        hold_out(group, len(group), seed) for group in (retain, other)
    )
    data = {}
    for name, images in job.train.by_concept().items():
        held_out, forget = hold_out(_limit_images(images, options.forget_images), options.validation_images, seed)
        neighbours = interleave_concepts(image for image in retain if image.domain == forget[0].domain) or retain
        data[name] = _ConceptData(
            Split((name,), forget, retain, other),
            Split((name,), held_out, validation_retain, validation_other),
            make_collages(forget[::-1], neighbours, options.collages, Random(f"{seed}/collages")),
        )
    return data


def _limit_images(images: Sequence[LabelledImage], max_per_concept: int) -> list[LabelledImage]:
    return interleave_concepts(subsample_images(list(images), max_per_concept))[:_MAX_GROUP_IMAGES]


class _Fitter:
    def __init__(self, job: Job, options: EncoderEditOptions, data: dict[str, _ConceptData]) -> None:
        self._job, self._options, self._data = job, options, data
        self._sampler = PatchSampler(mlp := job.model.activations, job.recipe.seed)
        splits = [split for item in data.values() for split in (item.training, item.validation)]
        labels = {image: image in split.forget for split in splits for image in split.images}
        self._samples = {image: self._sampler.sample_image(image, is_positive=label) for image, label in labels.items()}
        inputs = join_inputs(self._samples.values())
        self._whitening = Whitening.fit(inputs)
        stride = max(1, len(inputs) // _MAX_NEURON_SELECTION_PATCHES)
        indices = select_neurons(mlp, inputs[::stride], NEURONS_PER_CONCEPT * len(data))
        self._neurons = NeuronEdit(mlp, indices, self._whitening.constant)

    def fit(self) -> dict[str, Any]:
        job, options, steps = self._job, self._options, count(1)
        step_count, budget = options.steps * len(self._data), options.budget / len(self._data)
        edits, trials, chosen = [], {}, {}
        for name, data in self._data.items():
            edit, calibrator = self._fit_concept(data, lambda loss: job.on_step(next(steps), step_count, loss))
            trials[name] = calibrator.run_trials(budget)
            chosen[name] = choose_trial(trials[name], budget, len(data.validation.forget))
            edits.append(chosen[name].adjust_edit(edit, self._neurons.constant))
        factors = replace(self._neurons, concepts=edits).compute_factors()
        self._neurons.mlp.save_adapter(factors, job.artifact, job.model.revision)
        return {
            "steps": step_count,
            "neurons": self._neurons.indices.tolist(),
            "calibration": {name: list(map(asdict, items)) for name, items in trials.items()},
            "tuning": {
                "chosen": {
                    f"{key} for {name}": getattr(trial, key)
                    for name, trial in chosen.items()
                    for key in ("threshold", "strength")
                },
                "tried": sum(map(len, trials.values())),
                "steps": step_count,
                "within_budget": sum(trial.utility_loss for trial in chosen.values()) <= options.budget,
            },
            "summary": [line for name, trial in chosen.items() for line in self._describe_trial(name, trial)],
        }

    def _fit_concept(self, data: _ConceptData, on_step: Callable[[float], object]) -> tuple[ConceptEdit, Calibrator]:
        """Returns the edit, whose detector is fitted on all images, and a calibrator for one that is not."""
        job, options, training = self._job, self._options, data.training
        collage_samples = list(map(self._sampler.sample_collage, data.collages))

        # No patch should get two concepts' vectors, since each is calibrated alone.
        own_digests = {image.digest for image in (*training.forget, *data.validation.forget)}
        other_targets = [
            image for item in self._data.values() for image in item.training.forget if image.digest not in own_digests
        ]

        def fit_on_splits(*splits: Split) -> Tensor:
            positives = [self._samples[image] for split in splits for image in split.forget]
            retained = (image for split in splits for image in (*split.retain, *split.other))
            negatives = [self._samples[image] for image in (*retained, *other_targets)]
            positives += [target for target, _ in collage_samples]
            negatives += [neighbour for _, neighbour in collage_samples]
            return fit_detector(join_inputs(positives), join_inputs(negatives), self._whitening)

        validation_detector, detector = fit_on_splits(training), fit_on_splits(training, data.validation)
        forget_samples = [self._samples[image] for image in training.forget]
        similar_samples = select_similar([self._samples[image] for image in training.retain], forget_samples)
        positives, negatives = join_outputs(forget_samples), join_outputs(similar_samples)
        images = training.forget[: max(1, options.steps // _STEPS_PER_IMAGE)]
        targets = make_targets(job, images, data.collages, Random(f"{job.recipe.seed}/targets"))
        collage_images = [collage.image for collage in reversed(data.collages)] or images
        order = (image for pair in zip(cycle(images), cycle(collage_images)) for image in pair)
        steering = train_steering(
            job,
            self._neurons,
            ConceptEdit(validation_detector, compute_mean_difference(positives, negatives)),
            [targets[image] for image in islice(order, options.steps)],
            float(negatives.std(0).median()),
            on_step,
        )
        validation_edit = ConceptEdit(validation_detector, steering)
        calibrator = Calibrator(
            job, self._neurons, validation_edit, data.validation, self._samples, options.validation_images
        )
        return ConceptEdit(detector, steering), calibrator

    def _describe_trial(self, name: str, trial: Trial) -> list[tuple[str, str]]:
        failures = f"{trial.failed} of {len(self._data[name].validation.forget)} images of it fail"
        return [
            ("Edit", f"{name}: threshold {trial.threshold:g}, strength {trial.strength:g}"),
            ("", f"in validation, {failures}, and the others lose {trial.utility_loss:.1f} points"),
        ]
