from collections.abc import Iterator, Mapping

from pydantic import NonNegativeFloat, PositiveInt
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, Group, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure, Recipe, Split


class EraseDiffOptions(TrainingOptions):
    steps: PositiveInt = 30
    """The number of optimizer steps per pass. A round is a forget-only pass and then a joint pass."""
    epochs: PositiveInt = 2
    """The number of epochs. Each begins with a snapshot of the weights."""
    rounds: PositiveInt = 1
    """The number of rounds per epoch. Each joint pass restarts from the epoch's snapshot of the weights."""
    weights: Group = "full"
    """The group of U-Net weights to train."""
    batch_size: PositiveInt = 16
    """The number of images per loss term and step."""
    images: PositiveInt = 480
    """The number of images to generate for the forget set, and also for the retain set."""
    forget_weight: NonNegativeFloat = 1
    """The weight of the forget loss in a joint pass."""
    decoy: str | None = None
    """The caption that the concept is redirected to. The default is each prompt with its anchor substituted."""


class EraseDiff(ErasureMethod):
    """EraseDiff: run a forget-only pass, restore the weights, then optimize forgetting and retention jointly."""

    name = "erasediff"
    options_type = EraseDiffOptions

    def updates(self, recipe: Recipe, train: Split) -> None:
        """Early stopping is unsupported, because the weights of a forget-only pass are discarded."""

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        options, weights = self.options, work.trainable(self.options.weights)
        forget, retain = (work.images(prompts, options.images) for prompts in (work.forget, work.retain))
        steps_per_epoch = 2 * options.steps * options.rounds

        def compute_loss(step: int) -> Iterator[Tensor]:
            if step % steps_per_epoch == 0:
                work.state |= {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
            # The snapshot is as large as the U-Net, and resuming loads it onto the GPU.
            work.state |= {name: snapshot.cpu() for name, snapshot in work.state.items()}
            if step % (2 * options.steps) == options.steps:
                for name, weight in weights.items():
                    weight.data.copy_(work.state[name])
            batch = forget.draw(options.batch_size)
            decoys = [options.decoy] * len(batch.texts) if options.decoy else batch.anchor_texts
            if step % (2 * options.steps) < options.steps:
                yield from work.split_loss(work.redirection, batch, decoys)
                return
            yield from work.split_loss(work.redirection, batch, decoys, options.forget_weight)
            batch = retain.draw(options.batch_size)
            yield from work.split_loss(work.denoising, batch, batch.texts)

        work.minimise(
            compute_loss, weights, steps=options.epochs * steps_per_epoch, learning_rate=options.learning_rate
        )
        return weights


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [EraseDiff]
