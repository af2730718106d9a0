from collections.abc import Mapping

from pydantic import NonNegativeFloat, PositiveInt
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, Group, TextOptions, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure


class EsdOptions(TrainingOptions, TextOptions):
    weights: Group = "xattn"
    """The group of U-Net weights to train: `xattn` is ESD-x, for styles, and `noxattn` is ESD-u, for objects."""
    eta: NonNegativeFloat = 1
    """The negative guidance scale of the regression target."""
    sampling_steps: PositiveInt = 50
    """The number of DDIM steps in a sampled trajectory."""
    reuse: PositiveInt = 8
    """The number of optimizer steps that share one sampled trajectory."""


class Esd(ErasureMethod):
    """Erased Stable Diffusion: learn the base model's prediction, guided away from the concept."""

    name = "esd"
    options_type = EsdOptions

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        options, weights, prompts = self.options, work.trainable(self.options.weights), self.options.chosen(work.forget)

        def compute_loss(step: int) -> Tensor:
            prompt, trajectory = work.trajectory(prompts, step, options.sampling_steps, options.reuse)
            latents, timestep = work.point_on(trajectory)
            target = work.guided_away(latents, timestep, prompt.text, options.eta)
            return (work.predict(latents, timestep, [prompt.text]) - target).square().mean()

        work.minimise(compute_loss, weights, **options.schedule())
        return weights


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [Esd]
