"""The conformance checks. Each assertion message names the usual cause of its failure."""

import math
import shutil
from collections.abc import Iterator, Sequence
from typing import ClassVar

import pytest
import torch
from torch import Tensor

from unlearn_plugins.core.method import Method
from unlearn_plugins.testing.predictions import compute_predictions
from unlearn_plugins.testing.trials import Trial, TrialRunner, copy_weights
from unlearn_plugins.vlm.adapter import get_frozen_parts
from unlearn_plugins.vlm.features import FrozenParts
from unlearn_plugins.vlm.methods import LossMethod

_PICKLE_SUFFIXES = (".bin", ".ckpt", ".joblib", ".pickle", ".pkl", ".pt", ".pth")
_ABSOLUTE_TOLERANCE = 1e-3
# A fraction of the artifact's effect. Adam amplifies rounding error in a near-zero gradient to a full step.
_RELATIVE_TOLERANCE = 0.02
_MAX_MICRO_BATCH_SIZE = 4  # It splits the default batch of 6 unevenly.


class Conformance:
    """Checks any method on a tiny random model. It needs no GPU and downloads nothing."""

    method: ClassVar[type[Method]]
    settings: ClassVar[Sequence[str]] = ()
    """Recipe overrides for every fit, as `key=value` strings."""
    moves: ClassVar[Sequence[str]] = ("model.text_model.layers.", "unet.")
    """The name prefixes of the weights that the artifact may change."""

    @pytest.fixture(scope="class")
    @classmethod
    def trials(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[TrialRunner]:
        shared_directory, thread_count = tmp_path_factory.getbasetemp() / "conformance", torch.get_num_threads()
        yield TrialRunner(cls.method, cls.settings, tmp_path_factory.mktemp("trials"), shared_directory)
        torch.set_num_threads(thread_count)

    def test_the_loss_is_finite(self, trials: TrialRunner) -> None:
        trial = trials.fit("first")
        assert all(map(math.isfinite, trial.losses)), "A loss passed to job.on_step is not finite."
        assert trial.predictions.isfinite().all(), "With the artifact applied, the model's output is not finite."

    def test_only_the_intended_weights_move(self, trials: TrialRunner) -> None:
        plan = trials.fit("first").plan
        base, unlearned = copy_weights(trials.load_base_model(plan)), copy_weights(trials.load_unlearned_model(plan))
        changed = [
            name
            for name in base | unlearned
            if not (name in base and name in unlearned and base[name].equal(unlearned[name]))
        ]
        unexpected = [name for name in changed if not name.startswith(tuple(self.moves))]
        assert not unexpected, "The artifact changes these weights. If it should, list them in the test's `moves`."

    def test_the_artifact_changes_the_model(self, trials: TrialRunner) -> None:
        assert _measure_artifact_effect(trials, trials.fit("first")) > _ABSOLUTE_TOLERANCE, (
            "The artifact changes nothing: the loss has no gradient, or `apply` ignores the artifact."
        )

    def test_the_same_seed_gives_the_same_result(self, trials: TrialRunner) -> None:
        first, second = trials.fit("first"), trials.fit("second")
        is_same = first.losses == second.losses and first.predictions.equal(second.predictions)
        assert is_same, "Draw from the `random` argument of `examples`, or seed a generator with recipe.seed."

    def test_the_artifact_reloads(self, trials: TrialRunner) -> None:
        trial = trials.fit("second")
        trials.fit("another", "forget=heart", "seed=1")
        artifact = trial.plan.directory.artifact.rename(trials.directory / "moved")
        shutil.rmtree(trial.plan.directory.path)
        reloaded = compute_predictions(trials.load_unlearned_model(trial.plan, artifact), trial.plan)
        is_same = reloaded.equal(trial.predictions)
        assert is_same, "`apply` depends on state outside the artifact, which another fit has changed."
        pickles = [path.name for path in artifact.rglob("*") if path.suffix in _PICKLE_SUFFIXES]
        assert not pickles, "Loading a pickle runs code. Save tensors with safetensors, and the rest as JSON."

    def test_the_fast_and_plain_paths_agree(self, trials: TrialRunner) -> None:
        fast = trials.fit("first")
        uncached_predictions = trials.predict_on_plain_path(fast.plan)
        assert _compute_max_difference(fast.predictions, uncached_predictions) < _ABSOLUTE_TOLERANCE, (
            "The model's own library gives another output. Stale image features cause that: see `changes_vision`."
        )
        overrides = ("fast.cache=false", "fast.answer_logits=false")
        trains_vision = get_frozen_parts(fast.plan.recipe.lora) is not FrozenParts.ALL  # That needs a family.
        plain = trials.fit("plain", *overrides, with_family=trains_vision or not issubclass(self.method, LossMethod))
        assert _are_close(trials, fast, plain), "Fitting on the plain path gives another result."

    def test_the_micro_batch_size_does_not_matter(self, trials: TrialRunner) -> None:
        unsplit = trials.fit("first")
        if unsplit.splittable_batch_size is None:
            pytest.skip(f"The method {self.method.name!r} does not read train.micro_batch_size.")
        if unsplit.splittable_batch_size == 1:
            pytest.skip("A batch of size 1 cannot be split. Raise the batch size in the test's `settings`.")
        micro_batch_size = min(unsplit.splittable_batch_size - 1, _MAX_MICRO_BATCH_SIZE)
        split = trials.fit("split", f"train.micro_batch_size={micro_batch_size}")
        assert _are_close(trials, unsplit, split), (
            "The loss must be a mean over examples, not a sum or a mean over tokens."
        )


def _compute_max_difference(first: Tensor, second: Tensor) -> float:
    return float((first - second).abs().max())


def _measure_artifact_effect(trials: TrialRunner, trial: Trial) -> float:
    base_predictions = compute_predictions(trials.load_base_model(trial.plan), trial.plan)
    return _compute_max_difference(trial.predictions, base_predictions)


def _are_close(trials: TrialRunner, first: Trial, second: Trial) -> bool:
    tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * _measure_artifact_effect(trials, first)
    are_losses_close = first.losses == pytest.approx(second.losses, rel=2e-4, abs=1e-4)
    return are_losses_close and _compute_max_difference(first.predictions, second.predictions) < tolerance
