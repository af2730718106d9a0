"""The contract of a backend: how one kind of model is loaded, edited, fine-tuned and exported."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from unlearn_plugins.config.schema import FineTune, Recipe
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.core.export import ComparedAnswer, ExpectedAnswer
lazy from unlearn_plugins.core.method import Method
lazy from unlearn_plugins.datasets.images import ImageSource
lazy from unlearn_plugins.runtime.checkpoint_files import ADAPTER_CONFIG, find_weight_files
lazy from unlearn_plugins.runtime.hardware import Hardware
lazy from unlearn_plugins.storage.run_directory import RunDirectory


@dataclass(frozen=True, kw_only=True)
class FineTuningJob:
    """Supervised training with AdamW, by default at a constant rate."""

    recipe: Recipe
    hardware: Hardware
    batches: Sequence[Sequence[Any]]
    """One per optimizer step. An item is a list of `Example`s or, for diffusion, a caption and its latents."""
    learning_rate: float
    checkpoints: Path
    """A directory that an interrupted job resumes from."""
    seed: int = 0
    rank: int = 16
    """Of a vision-language model's adapter."""
    trains_vision: bool = False
    """Whether that adapter also covers the vision tower and the projector."""
    weights: str = "full"
    """The group of U-Net weights to train."""
    stage: FineTune | None = None
    """In the fine-tuning stage: its settings, which choose the schedule, the weight decay and the weights to train."""
    learning_rate_key: str = "the learning rate"
    """What a divergence error tells the user to lower."""
    weight_decay: ClassVar[float] = 0.01
    max_grad_norm: ClassVar[float] = 1.0

    @property
    def output_directory(self) -> Path:
        """Where a backend that supports the fine-tuning stage saves the weights at each stop."""
        return self.checkpoints / "weights"

    @property
    def checkpoint_file(self) -> Path:
        """For a backend whose checkpoint is a single file."""
        return self.checkpoints.with_suffix(".pt")

    def remove_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        self.checkpoint_file.unlink(missing_ok=True)


class Backend(ABC):
    """Its models are dataclasses with `network`, `modules`, `weights` (a fingerprint), `revision` and `ranks`."""

    name: ClassVar[str]
    """The `kind` of its methods."""
    default_task: ClassVar[str]
    config_sections: ClassVar[tuple[str, ...]] = ()
    """The recipe keys that it reads for every method. A name that ends in a dot is a section."""
    packages: ClassVar[tuple[str, ...]] = ()
    """The distributions whose versions results record."""
    supports_fine_tuning_stage: ClassVar[bool] = False
    supports_export_check: ClassVar[bool] = False
    """Whether it implements `compare_export`, and its models have `generate`."""
    library_name: ClassVar[str | None] = None
    """The Hub's name of the library that loads an export, for model cards."""
    pipeline_tag: ClassVar[str | None] = None
    """The Hub's name of its models' task, for model cards."""

    def __init__(self, get_model_families: Callable[[], Mapping[str, Any]]) -> None:
        self.get_model_families = get_model_families

    def validate_recipe(self, recipe: Recipe) -> None:  # noqa: B027
        """Raise `UnlearnError` for a recipe whose model cannot load. It must not import torch."""

    def resolve_recipe(self, recipe: Recipe, method: Method) -> Recipe:
        """Fills in the sections that `method` needs, and resets those that it does not read."""
        return recipe

    def compute_inputs(self, recipe: Recipe, cache: dict[Hashable, Any]) -> dict[str, str]:
        """Fingerprints, by name, of the files that it reads in training. `cache` is shared by a command's runs."""
        return {}

    def validate_run(self, run: RunDirectory, recipe: Recipe) -> None:  # noqa: B027
        """Raise `UnlearnError` if `run` was made from other files than `recipe` now names."""

    @abstractmethod
    def compute_model_fingerprint(self, directory: Path) -> str:
        """The `weights` that the model in `directory` would have, without loading it."""

    @abstractmethod
    def load_model(self, recipe: Recipe, hardware: Hardware, revision: str | None = None) -> Any: ...

    @abstractmethod
    def copy_model(self, model: Any, recipe: Recipe, hardware: Hardware) -> Any:
        """A model with its own modules and hooks, which may share the weights' memory."""

    def prepare_for_method(self, model: Any, method: type[Method]) -> Any:
        """Called on each copy of the base model in a run of `method`."""
        return model

    def prepare_training(self, model: Any, recipe: Recipe, run: RunDirectory, held_out: Sequence[Any]) -> None:  # noqa: B027
        """Called in the main process before anything is written, if the method is still to be fitted."""

    def describe_model(self, model: Any) -> dict[str, Any]:
        """Extra keys for the `model` entry of results.json."""
        return {}

    @abstractmethod
    def apply_artifact(
        self, model: Any, method: type[Method], recipe: Recipe, artifact: Path, *, for_training: bool = False
    ) -> Any:
        """With `for_training`, the artifact is merged where possible, so that fine-tuning cannot just remove it."""

    def apply_to_network(self, network: Any, method: type[Method], artifact: Path) -> Any:
        """For a `network` that the user loaded."""
        return method.apply(network, artifact)

    def prepare_for_fine_tuning(self, model: Any) -> Any:
        """Called on a copy of the base model that `fine_tune` will train, before any artifact is applied."""
        return model

    @abstractmethod
    def fine_tune(self, load_model: Callable[[], Any], job: FineTuningJob, stops: Iterable[int]) -> Iterator[Any]:
        """Trains, and yields the model after each number of steps in `stops`. Every process must call it."""

    def merge_fine_tuning(self, network: Any, directory: Path) -> Any:
        """Folds the weights from a `FineTuningJob.output_directory` into `network`."""
        raise UnlearnError(f"The {self.name} backend has no fine-tuning stage.")

    def get_export_dtype(self, requested: str | None, run_dtype: str) -> str:
        if (dtype := requested or run_dtype) not in ("float32", "bfloat16"):
            raise UnlearnError(f"The dtype must be float32 or bfloat16, not {dtype!r}.")
        return dtype

    @abstractmethod
    def export_model(self, model: Any, merged_network: Any, directory: Path) -> None:
        """Saves `merged_network` in `directory`, which does not exist yet, in the format of its library."""

    def describe_export(self, model: Any, recipe: Recipe) -> list[str]:
        """Sentences on how an export of `model` differs from the base model, apart from its weights."""
        return []

    def compare_export(
        self,
        directory: Path,
        recipe: Recipe,
        hardware: Hardware,
        expected: Sequence[ExpectedAnswer],
        *,
        is_full_precision: bool,
    ) -> list[ComparedAnswer]:
        """Loads the export in `directory` with its own library, and asks it the questions of `expected`."""
        raise UnlearnError(f"The {self.name} backend cannot check an export.")

    def answer_question(self, load_model: Callable[[], Any], recipe: Recipe, image: ImageSource, text: str) -> str:
        raise UnlearnError(f"A {self.name} model does not answer questions. Export it, or apply the run to a pipeline.")


def validate_model_name(model: str, config_file: str, is_hub_name: bool) -> None:
    if (path := Path(model)).exists() and not (path / config_file).is_file():
        if (path / ADAPTER_CONFIG).is_file():
            find_weight_files(path)  # Raises a specific error for a directory that has only an adapter.
        raise UnlearnError(f"{model} is not a model directory: it has no {config_file}.")
    if not (path.exists() or is_hub_name):
        raise UnlearnError(
            f"The model directory {model} does not exist. If it has moved, pass model=DIRECTORY. "
            "A Hub model is named as owner/name."
        )
