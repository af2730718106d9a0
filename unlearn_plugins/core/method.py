"""The contract of an unlearning method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

lazy import torch

from unlearn_plugins.config.schema import Options, Recipe
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.datasets.facts import has_facts
lazy from unlearn_plugins.datasets.images import LabelledImage
lazy from unlearn_plugins.datasets.questions import (
    Example,
    count_steps_per_epoch,
    get_own_or_templated_examples,
    make_templated_examples,
    remove_forgotten_pairs,
)
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.runtime.hardware import Hardware


@dataclass(frozen=True)
class Job[Model = Any]:
    """The input of `Method.fit`. It holds no test item."""

    recipe: Recipe
    model: Model
    hardware: Hardware
    train: Split[Any]
    artifact: Path
    """An empty directory for the result."""
    checkpoints: Path
    """A directory that outlives an interrupted run, and is removed when the run ends."""
    on_step: Callable[[int, int, float], object]
    """Reports the step, the step count and the loss to observers."""
    directory: Path
    """The run directory, for reports that do not belong in the artifact."""
    evaluate: Callable[[Model, Split[Any]], Sequence[Any]]
    """Runs the task's evaluation on some training items, and returns its samples: by default, judged `Answer`s."""
    stop_at: int | None = None
    """In tuning, the update after which to save the artifact and return. The next call resumes from `checkpoints`."""
    written: Mapping[LabelledImage, list[Example]] | None = None
    """With `train.questions=endpoint`, the generated pairs of each forget and retain image."""
    replay_images: Sequence[LabelledImage] = ()
    """With `train.replay`, some training images of the other domains."""

    def examples(self, images: Sequence[LabelledImage]) -> list[dict[str, Example]]:
        """Each image's templated pairs, by kind: name, describe, confirm and deny."""
        if has_facts(self.train):
            raise UnlearnError(f"{self.recipe.method} needs labelled images, and task={self.recipe.task} has facts.")
        groups = make_templated_examples(images, self.train, self.recipe.seed)
        return [
            dict(zip(image.wording.training, group, strict=True)) for image, group in zip(images, groups, strict=True)
        ]

    def list_examples(self, items: Sequence[Any]) -> list[Example]:
        """All training pairs of `items`, such as `train.forget`. Some may have no image."""
        if has_facts(self.train):
            return [fact.example for fact in items]
        if self.written:
            return [example for image in items for example in self.written[image]]
        groups = get_own_or_templated_examples(remove_forgotten_pairs(items, self.train), self.train, self.recipe.seed)
        return [example for group in groups for example in group]

    def for_single_process(self) -> Job[Model]:
        """For the main process to use while the others wait."""
        hardware, model = replace(self.hardware, processes=1), self.model
        return replace(self, hardware=hardware, model=replace(model, ranks=hardware.ranks))  # type: ignore[type-var]


class Method(ABC):
    """Turns a model and a forget/retain split into an artifact that can be applied again."""

    name: ClassVar[str]
    kind: ClassVar[str] = "vision-language"
    """The name of its backend."""
    options_type: ClassVar[type[Options]] = Options
    config_sections: ClassVar[tuple[str, ...]] = ("train.", "lora.")
    """The recipe keys that it reads besides `options`. A name that ends in a dot is a section."""
    uses_validation: ClassVar[bool] = True
    """Whether it may call `job.evaluate`, so that the judge and the questions are part of its run's identity."""
    changes_vision: ClassVar[bool | Literal["if its weights change"]] = True
    """Whether the artifact can change image features, so that the base model's cached ones do not apply."""
    fits_on_every_process: ClassVar[bool] = False
    """If false, the main process fits while the others wait."""
    uses_other_domains: ClassVar[bool] = False
    """Whether `job.train.other` holds the other domains' training images."""
    trains: ClassVar[bool] = True
    """If false, the data needs no training images, and `job.train` is empty."""
    tunes_itself: ClassVar[bool] = False
    """Whether it reads `recipe.tune` itself, so that the engine holds out no images and runs no search."""

    def __init__(self, options: Any) -> None:
        self.options = options

    def check(self, recipe: Recipe, train: Split[Any]) -> None:  # noqa: B027
        """Raise `UnlearnError` for a recipe or data that the method cannot use. No model has loaded yet."""

    def resolve_options(self, recipe: Recipe) -> Any:
        """For a method that `tunes_itself`: its options, with the `budget` and `validation_images` of `recipe.tune`."""
        overrides = recipe.tune.model_dump(include={"budget", "validation_images"}) if recipe.tune else {}
        for key, value in overrides.items():
            if getattr(self.options, key) not in (value, self.options_type.model_fields[key].default):
                raise UnlearnError(f"options.{key} and tune.{key} differ. With tuning on, set tune.{key} alone.")
        return self.options.model_copy(update=overrides)

    def supports_replay(self, train: Split[Any]) -> bool:
        """Whether it reads `train.replay`. If not, its runs store 0."""
        return False

    def inputs(self) -> dict[str, str]:
        """Fingerprints, by name, of anything else that it reads. Files that its options name are already covered."""
        return {}

    def search_space(self, recipe: Recipe) -> dict[str, list[Any]]:
        """For tuning: the values to try, likeliest first, for some `options.*`, `train.*` or `lora.*` keys."""
        return {}

    def count_epoch_steps(self, train: Split[Any], batch_size: int) -> int:
        """The number of optimizer steps in one epoch, from which `train.epochs=auto` is resolved."""
        return count_steps_per_epoch(train, batch_size)

    def updates(self, recipe: Recipe, train: Split[Any]) -> int | None:
        """For tuning: the number of updates that `fit` makes, if it obeys `job.stop_at`."""
        return None

    @abstractmethod
    def fit(self, job: Job) -> dict[str, Any]:
        """Save the artifact in `job.artifact`, and return JSON-serializable metadata for training.json."""

    @classmethod
    @abstractmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        """Return the freshly loaded `network` with the artifact applied."""

    @classmethod
    def merge(cls, network: Any, artifact: Path, dtype: torch.dtype) -> Any:
        """Return `network` in `dtype`, with the artifact folded into its own weights, for `unlearn export`."""
        raise UnlearnError(f"The method {cls.name!r} cannot merge its artifact into the weights.")
