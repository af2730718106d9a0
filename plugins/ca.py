from collections.abc import Iterator, Mapping

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, Group, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure


class CaOptions(TrainingOptions):
    learning_rate: PositiveFloat = 8e-6
    """The learning rate. As in the authors' code, it is doubled if the anchor loss has a nonzero weight."""
    steps: PositiveInt = 100
    """The number of optimizer steps."""
    weights: Group = "kv"
    """The group of U-Net weights to train."""
    batch_size: PositiveInt = 4
    """The number of images per loss term and step."""
    images: PositiveInt = 1000
    """The number of anchor images to generate for training."""
    anchor_weight: NonNegativeFloat | None = None
    """The weight of the anchor's denoising loss. The default is 1 if a concept's name contains its anchor, else 0."""


class ConceptAblation(ErasureMethod):
    """Concept ablation: on images of the anchor, predict for the concept what is predicted for the anchor."""

    name = "ca"
    options_type = CaOptions

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        options, weights = self.options, work.trainable(self.options.weights)
        anchors = work.images(work.forget, options.images, of_anchor=True)
        contains_anchor = any(f" {prompt.anchor.lower()} " in f" {prompt.concept} " for prompt in work.forget)
        anchor_weight = contains_anchor if options.anchor_weight is None else options.anchor_weight

        def compute_loss(step: int) -> Iterator[Tensor]:
            batch = anchors.draw(options.batch_size)
            yield from work.split_loss(work.redirection, batch, batch.anchor_texts)
            if anchor_weight:
                batch = anchors.draw(options.batch_size)
                yield from work.split_loss(work.denoising, batch, batch.anchor_texts, anchor_weight)

        learning_rate = options.learning_rate * (2 if anchor_weight else 1)
        work.minimise(
            compute_loss, weights, steps=options.steps, learning_rate=learning_rate, weight_decay=0.01, max_grad_norm=1
        )
        return weights


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [ConceptAblation]
