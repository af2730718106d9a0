"""The base classes of methods that erase a concept from a text-to-image diffusion model."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt
lazy import torch
lazy from torch import Tensor

from unlearn_plugins.config.schema import Options, Recipe
from unlearn_plugins.core.method import Job, Method
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.datasets.prompts import Prompt
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.diffusion.artifact import apply_erasure, save_erasure
lazy from unlearn_plugins.diffusion.erasure import Erasure
lazy from unlearn_plugins.runtime.memory import explain_out_of_memory


class TrainingOptions(Options):
    learning_rate: PositiveFloat = 1e-5
    """The learning rate of AdamW."""
    steps: PositiveInt = 1000
    """The number of optimizer steps."""

    def schedule(self) -> dict[str, Any]:
        return {"steps": self.steps, "learning_rate": self.learning_rate}


class TextOptions(Options):
    texts: Literal["name", "prompts"] = "name"
    """The texts to erase: the concept's name, or its training prompts."""

    def chosen(self, prompts: list[Prompt]) -> list[Prompt]:
        return (
            prompts
            if self.texts == "prompts"
            else list(dict.fromkeys(prompt.to_concept_prompt() for prompt in prompts))
        )


class ErasureMethod(Method):
    """A subclass implements `erase`. This class and `Erasure` provide sampling, training and storage."""

    kind = "diffusion"
    config_sections = ()
    uses_validation = False

    @abstractmethod
    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        """Returns the new values of some of `work.unet`'s parameters, by name."""

    def settings(self, work: Erasure) -> dict[str, Any]:
        """Returns the JSON values that `attach` receives."""
        return {}

    @classmethod
    def attach(cls, pipeline: Any, settings: dict[str, Any]) -> None:
        """Adds the method's modules and hooks to `pipeline`. Called before `erase` and before an artifact loads."""

    def search_space(self, recipe: Recipe) -> dict[str, list[Any]]:
        if not isinstance(self.options, TrainingOptions):
            return {}
        return {"options.learning_rate": [self.options.learning_rate * factor for factor in (1, 1 / 3, 3)]}

    def updates(self, recipe: Recipe, train: Split) -> int | None:
        return self.options.steps if isinstance(self.options, TrainingOptions) else None

    def fit(self, job: Job) -> dict[str, Any]:
        work = Erasure(job)
        with explain_out_of_memory(f"fitting {self.name}", self._get_memory_advice(work)):
            self.attach(work.model.network, settings := self.settings(work))
            save_erasure(job.artifact, self.erase(work), settings)
        return {"steps": len(work.losses), "losses": work.losses}

    def _get_memory_advice(self, work: Erasure) -> str:
        remedies = ["Use a GPU with more free memory"]
        if (batch_size := min(work.micro_batch_size, getattr(self.options, "batch_size", 1))) > 1:
            remedies.append(f"set train.micro_batch_size below {batch_size}, which resumes with the same gradient")
        if getattr(self.options, "weights", None) in ("full", "noxattn"):
            remedies.append("train fewer weights with options.weights=xattn")
        return ", or ".join(remedies) + "."

    @classmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        return apply_erasure(cls, network, artifact)

    @classmethod
    def merge(cls, network: Any, artifact: Path, dtype: torch.dtype) -> Any:
        if cls.attach.__func__ is not ErasureMethod.attach.__func__:  # type: ignore[attr-defined]
            raise UnlearnError(
                f"{cls.name} adds to the U-Net what plain diffusers cannot load. "
                f"Load the pipeline as usual, and call unlearn_plugins.Run({str(artifact.parent)!r}).apply(pipeline)."
            )
        return cls.apply(network, artifact).to(dtype=dtype)
