from collections.abc import Mapping

from pydantic import Field
lazy import torch

import unlearn_plugins as unlearn


class RmuOptions(unlearn.Options):
    layer: int = Field(7, ge=0, description="The zero-based index of the language model layer to steer.")
    scale: float = Field(2, gt=0, description="The L2 norm of the random target vector.")
    seed: int = Field(0, ge=0, description="The seed of the target vector's direction.")


class Rmu(unlearn.LossMethod):
    """Representation misdirection: steer a layer to a random vector on the forget set, and hold it elsewhere."""

    name = "rmu"
    options_type = RmuOptions
    reference_for = ("retain",)
    hidden_states = True

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget, retain, layer = scores["forget"], scores["retain"], self.options.layer
        states = forget.layer_output(layer)
        direction = torch.rand(states.shape[-1], generator=torch.Generator().manual_seed(self.options.seed))
        forget_error = states - self.options.scale * (direction / direction.norm()).to(states.device)
        retain_error = retain.layer_output(layer) - retain.reference.layer_output(layer)
        forget_loss = forget.mean_per_example(forget_error.square().mean(-1)).mean()
        return forget_loss + retain.mean_per_example(retain_error.square().mean(-1)).mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Rmu]
