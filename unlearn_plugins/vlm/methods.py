"""The base classes of vision-language methods: a loss for the LoRA trainer, or an edit of SAE latents."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from random import Random
from typing import Any, ClassVar, final

lazy import torch

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.method import Job, Method
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.datasets.facts import Modality
lazy from unlearn_plugins.datasets.questions import Example
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.vlm.adapter import AdapterFactors, load_adapter
lazy from unlearn_plugins.vlm.gradient_masks import MaskedLoss
lazy from unlearn_plugins.vlm.loss_state import LossState
lazy from unlearn_plugins.vlm.merging import merge_adapter
lazy from unlearn_plugins.vlm.modalities import restrict_split
lazy from unlearn_plugins.vlm.replay import add_replay
lazy from unlearn_plugins.vlm.sae.applying import apply_edit
lazy from unlearn_plugins.vlm.sae.edit import LatentEdit
lazy from unlearn_plugins.vlm.sae.fitting import fit_edit
lazy from unlearn_plugins.vlm.sae.study import Study
lazy from unlearn_plugins.vlm.schedule import has_retain_term, schedule_steps
lazy from unlearn_plugins.vlm.scoring import Scores
lazy from unlearn_plugins.vlm.trainer import Objective, train_adapter


class LossMethod(Method):
    """A method that is only a loss. The backend provides LoRA, packing, accumulation and checkpoints."""

    changes_vision = False
    fits_on_every_process = True
    uses_validation = False
    reference_for: ClassVar[tuple[str, ...]] = ()
    """The names, from `examples`, whose `Scores.reference` the loss reads."""
    hidden_states: ClassVar[bool] = False
    """Whether the loss reads `Scores.hidden_states`."""
    masked_names: ClassVar[tuple[str, ...]] = ()
    """The names, from `examples`, that `masked_loss` receives instead of `loss`."""
    modality: Modality | None = None
    """Restricts training to the pairs with an image, or to the text-only ones. A set that has none is used whole."""
    state: dict[str, float]
    """In `fit`, the current values of a non-empty `create_state`."""

    def examples(self, forget: Example, retain: Example, random: Random) -> dict[str, Example]:
        """Return the examples to score, by name, for one forget example and the retain example paired with it."""
        return {"forget": forget, "retain": retain}

    @abstractmethod
    def loss(self, scores: Mapping[str, Scores]) -> torch.Tensor:
        """Return the scalar to minimize. It must be a mean over examples, so that accumulation cannot change it."""

    def masked_loss(self, scores: Mapping[str, Scores]) -> torch.Tensor:
        """Return a second term like `loss`. Its gradient is masked, and then added to that of `loss`."""
        raise UnlearnError(f"The method {self.name!r} sets `masked_names`, so it must define `masked_loss`.")

    def compute_gradient_masks(self, job: Job) -> Mapping[str, torch.Tensor]:
        """Return boolean masks by parameter name of `job.model.network`, which has the initial adapter."""
        return {}

    def create_adapter_factors(self, job: Job) -> AdapterFactors | None:
        """Return an initial adapter to use instead of the recipe's. Its `up` matrices are frozen."""
        return None

    def create_state(self) -> dict[str, float]:
        """Return the initial `state`. If it is empty, the next two methods are not called."""
        return {}

    def compute_statistics(self, scores: Mapping[str, Scores]) -> Mapping[str, torch.Tensor]:
        """Return the scalars that `compute_next_state` needs. Each must be a mean over examples."""
        return {}

    def compute_next_state(self, statistics: Mapping[str, float], progress: float) -> Mapping[str, float]:
        """Return `state` after a step, given the means over its whole batch and the fraction of steps completed."""
        return self.state

    def supports_replay(self, train: Split) -> bool:
        """An overridden `fit` may set what `examples` reads, so such a loss is only tested for a retain term there."""
        return type(self).fit is not LossMethod.fit or has_retain_term(self.examples, train)

    def search_space(self, recipe: Recipe) -> dict[str, list[Any]]:
        assert recipe.tune is not None
        return {"train.learning_rate": [recipe.train.learning_rate, *recipe.tune.learning_rates]}

    def count_epoch_steps(self, train: Split, batch_size: int) -> int:
        return super().count_epoch_steps(restrict_split(train, self.modality), batch_size)

    def updates(self, recipe: Recipe, train: Split) -> int:
        return int(recipe.train.epochs) * self.count_epoch_steps(train, recipe.train.batch_size)

    def fit(self, job: Job) -> dict[str, Any]:
        train = restrict_split(job.train, self.modality)
        steps = schedule_steps(self.examples, train, job.recipe, job.model, job.written)
        objective = self._create_objective(job)
        if job.recipe.train.replay and has_retain_term(self.examples, job.train):
            objective, steps = add_replay(objective, steps, job)
        return train_adapter(objective, job, steps)

    @classmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        return load_adapter(network, artifact)

    @classmethod
    def merge(cls, network: Any, artifact: Path, dtype: torch.dtype) -> Any:
        return merge_adapter(network, artifact, dtype)

    def _create_objective(self, job: Job) -> Objective:
        masked_loss = state = None
        if self.masked_names:
            masked_loss = MaskedLoss(self.masked_names, self.masked_loss, self.compute_gradient_masks)
        if initial_values := self.create_state():
            self.state = dict(initial_values)
            state = LossState(self.state, self.compute_statistics, self.compute_next_state)
        factors = self.create_adapter_factors(job)
        return Objective(self.loss, self.reference_for, self.hidden_states, masked_loss, state, factors)


class SaeMethod(Method):
    """A method that only chooses an edit of SAE latents. The backend provides the SAE, the artifact and the hooks."""

    config_sections = ("sae.", "train.cutoff")
    fits_on_every_process = True

    @abstractmethod
    def choose(self, job: Job, study: Study) -> tuple[LatentEdit, dict[str, Any]]:
        """Return the edit and JSON-serializable metadata. Only the main rank calls it."""

    def fit(self, job: Job) -> dict[str, Any]:
        return fit_edit(self.choose, job)

    @final
    @classmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        return apply_edit(network, None, artifact)

    @classmethod
    def merge(cls, network: Any, artifact: Path, dtype: torch.dtype) -> Any:
        raise UnlearnError(
            f"{cls.name} edits activations while the model runs, so exported weights would not contain the edit. "
            f"Load the model as usual, and call unlearn_plugins.apply_edit(model, processor, {str(artifact)!r})."
        )
