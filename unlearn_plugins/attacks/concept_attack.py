"""The base class of the concept-vqa attacks that fit something on training images."""

from dataclasses import dataclass
from typing import Any

from unlearn_plugins.core.attack import Attack
from unlearn_plugins.core.task import Task
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.datasets.images import LabelledImage, deduplicate_images
lazy from unlearn_plugins.datasets.interleaving import interleave_concepts
lazy from unlearn_plugins.datasets.loading import get_source_key, read_image_dataset, split_dataset
lazy from unlearn_plugins.datasets.split import Split, compute_held_out_fingerprint


@dataclass(frozen=True)
class ConceptImages:
    """The images of one forgotten concept, and the retained images of its domain."""

    name: str
    forget: list[LabelledImage]
    retain: list[LabelledImage]
    """The retained concepts alternate, so that any prefix covers them evenly."""

    @property
    def controls(self) -> list[LabelledImage]:
        """One retained image per forget image, if there are that many."""
        return self.retain[: len(self.forget)]


def group_by_concept(split: Split, max_count: int | None = None) -> list[ConceptImages]:
    """One per forgotten concept. `max_count` limits each list, and the order does not depend on file names."""
    groups = []
    for name, forget in split.by_concept().items():
        retain = deduplicate_images(image for image in split.retain if image.domain == forget[0].domain)
        selected = interleave_concepts(retain)[:max_count]
        groups.append(ConceptImages(name, deduplicate_images(forget)[:max_count], selected))
    return groups


class ConceptAttack(Attack):
    needs_weights = True
    _training_fingerprint: str | None = None

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        """The attack reads `data` itself, so the task must not load other images."""
        return isinstance(task, ConceptVqa) and type(task).load_splits is ConceptVqa.load_splits

    def get_conditions(self) -> dict[str, Any]:
        return {f"{self.name} training images": self._training_fingerprint} if self._training_fingerprint else {}

    def load_training_split(self, advice: str = "") -> Split:
        """`EvaluationContext.train` is empty for a method that does not train, such as `eval`."""
        recipe, context = self.recipe, self.planning_context
        dataset = context.get_cached_value(source := get_source_key(recipe), lambda: read_image_dataset(recipe))
        try:
            train, _ = split_dataset(dataset, True, recipe.forget, recipe.eval.images_per_concept, False)
        except UnlearnError as error:
            raise UnlearnError(f"The attack {self.name!r} needs training images. {error} {advice}".strip()) from error
        # It covers every concept, so that runs that forget different ones can be pooled.
        self._training_fingerprint = context.get_cached_value(
            (source, "training fingerprint"), lambda: compute_held_out_fingerprint(dataset.train)
        )
        return train
