"""The contract of a task: data to unlearn on, and a way to score a model."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, Evaluator
from unlearn_plugins.storage.schemas import SampleType
lazy from unlearn_plugins.datasets.inspection import find_similar_images
lazy from unlearn_plugins.datasets.loading import get_source_key, read_image_dataset, split_dataset
lazy from unlearn_plugins.datasets.questions import Example, describe_exclusions
lazy from unlearn_plugins.datasets.split import Split, select_other_images
lazy from unlearn_plugins.datasets.templates import compute_template_fingerprints

_MAX_COMPARED_RETAIN_IMAGES = 2000  # A run may draw few of a large retain set. `data check` compares all.
_REPLAY_IMAGES_PER_CONCEPT = 8


@dataclass(frozen=True)
class TaskData:
    train: Split[Any]
    test: Split[Any]
    held_out: Sequence[Any] = ()
    """Every test item, including those that this run does not score. By default, those of `test`."""
    inputs: dict[str, str] = field(default_factory=dict)
    """Fingerprints, by name, of anything else that training depends on."""
    notes: list[str] = field(default_factory=list)
    """Printed with the plan."""
    list_replay_images: Callable[[], Sequence[Any]] = tuple
    """Returns some training images of the other domains, on which replay keeps the base model's answers."""


class Task(Evaluator):
    """`task=NAME` makes it the run's main task. `eval.tasks=NAME` only adds its metrics."""

    data_keys: ClassVar[tuple[str, ...]] = ("data", "dataset.", "columns.")
    """The recipe keys that `load_splits` reads. A name that ends in a dot is a section."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Recipe values by dotted key, for `task=NAME`. They replace the default preset's and the method's."""
    item_name: ClassVar[str] = "images"
    sample_type: ClassVar[SampleType | None] = None
    """Set by built-in tasks whose records the report can display."""

    @classmethod
    def is_enabled(cls, recipe: Recipe) -> bool:
        """Whether it is scored beside the main task."""
        return cls.name in recipe.eval.tasks

    def load_splits(self) -> TaskData:
        """By default, reads `data` as labelled images and splits them by `forget`."""
        recipe, context = self.recipe, self.planning_context
        dataset = context.get_cached_value(source := get_source_key(recipe), lambda: read_image_dataset(recipe))
        dataset.validation_report.raise_first_problem()
        arguments = (
            context.needs_training_data,
            tuple(recipe.forget),
            recipe.eval.images_per_concept,
            context.needs_other_domains,
        )
        train, test = context.get_cached_value((source, arguments), lambda: split_dataset(dataset, *arguments))
        notes = describe_exclusions(dataset.train, train) + dataset.validation_report.get_notes()
        inputs = compute_template_fingerprints(dataset.domain_config)
        select_images = partial(select_other_images, dataset.train, dataset.test, train, _REPLAY_IMAGES_PER_CONCEPT)
        list_replay_images = partial(context.get_cached_value, ("replay images", source, arguments), select_images)
        return TaskData(train, test, dataset.test, inputs, notes, list_replay_images)

    def validate_data(self, data: TaskData) -> list[str]:
        """Runs the slow checks, in the main process. Returns warnings, which results and tables show."""
        return find_similar_images(
            data.train.forget + data.train.retain[:_MAX_COMPARED_RETAIN_IMAGES], data.test.images
        )

    def get_fine_tuning_examples(self) -> Sequence[Example]:
        """What the model must learn before unlearning. With none, the fine-tuning stage is skipped."""
        return ()

    def get_retain_model_examples(self) -> Sequence[Example]:
        """The fine-tuning examples of a reference model that never learns what is forgotten. With none, it has none."""
        return ()

    def attach_retain_samples(self, samples: Sequence[Any], retain_samples: Sequence[Any]) -> Sequence[Any]:
        """Returns the samples that the metrics receive for one model, if the run has a retain model."""
        return samples

    def get_validation_keys(self) -> tuple[str, ...]:
        """The recipe keys that `evaluate_model` reads. They identify a run that is tuned on its scores."""
        return ()

    @abstractmethod
    def evaluate_model(self, model: Any, split: Split[Any], context: EvaluationContext) -> EvaluationResult:
        """Called in every process. In tuning, `split` holds validation items, and some of its groups are empty."""

    def describe_data(self, data: TaskData) -> list[tuple[str, str]]:
        """Labelled lines to add to the printed plan."""
        return []

    def get_metadata(self) -> dict[str, Any]:
        """Extra keys for results.json. `summary` holds labelled lines to print at the end."""
        return {}
