import math
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
lazy import torch
lazy from torch import Tensor, nn
lazy from torch.nn.functional import interpolate

from unlearn_plugins import ErasureMethod, TextOptions, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure, Prompt, cross_attentions, recording_attention

_MASK_THRESHOLD = 0.1


class RecelerOptions(TrainingOptions, TextOptions):
    learning_rate: PositiveFloat = 3e-4
    """The learning rate of AdamW."""
    steps: PositiveInt = 500
    """The number of optimizer steps."""
    width: PositiveInt = 128
    """The bottleneck width of each eraser."""
    eta: NonNegativeFloat = 1
    """The negative guidance scale of the regression target."""
    locality: NonNegativeFloat = 0.1
    """The weight of the penalty on the erasers' output outside the concept's region."""
    adversarial_steps: NonNegativeInt = 50
    """The number of adversarial prompt updates per optimizer step. The authors' code effectively uses 0."""
    adversarial_vectors: PositiveInt = 16
    """The number of learned embedding vectors in an adversarial prompt."""
    sampling_steps: PositiveInt = 50
    """The number of DDIM steps in a sampled trajectory."""
    reuse: PositiveInt = 8
    """The number of optimizer steps that share one sampled trajectory."""


class Receler(ErasureMethod):
    """Receler: small erasers after each cross-attention, kept local and trained against adversarial prompts."""

    name = "receler"
    options_type = RecelerOptions

    def settings(self, work: Erasure) -> dict[str, Any]:
        return {"width": self.options.width}

    @classmethod
    def attach(cls, pipeline: Any, settings: dict[str, Any]) -> None:
        for layer in cross_attentions(pipeline.unet).values():
            down, up = nn.Linear(layer.out_dim, settings["width"]), nn.Linear(settings["width"], layer.out_dim)
            for weight in up.parameters():
                nn.init.zeros_(weight)
            layer.eraser = nn.Sequential(down, nn.GELU(), up).to(layer.to_q.weight)
            layer.register_forward_hook(lambda layer, _, output: output + layer.eraser(output))

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        options, prompts, outputs = self.options, self.options.chosen(work.forget), []
        weights = {name: weight for name, weight in work.unet.named_parameters() if ".eraser." in name}
        for eraser in (module for name, module in work.unet.named_modules() if name.endswith(".eraser")):
            eraser.register_forward_hook(lambda _, __, output: outputs.append(output) if output.requires_grad else None)

        def compute_loss(step: int) -> Tensor:
            prompt, trajectory = work.trajectory(prompts, step, options.sampling_steps, options.reuse)
            latents, timestep = work.point_on(trajectory)
            with recording_attention(work.original.network.unet) as maps:
                unconditional, conditional = work.predict_originally(latents, timestep, ["", prompt.text])
            outside_mask = 1 - compute_concept_mask(
                [attention[1] for attention in maps], work.concept_positions(prompt), latents.shape[-1]
            )
            embedding = self._optimize_adversarial_prompt(work, prompt, latents, timestep, conditional, outputs.clear)
            target = unconditional - options.eta * (conditional - unconditional)
            erasure_error = work.predict(latents, timestep, embedding) - target
            locality = torch.stack([compute_locality_loss(output, outside_mask) for output in outputs]).mean()
            outputs.clear()
            return erasure_error.square().mean() + options.locality * locality

        work.minimise(compute_loss, weights, **options.schedule())
        return weights

    def _optimize_adversarial_prompt(
        self,
        work: Erasure,
        prompt: Prompt,
        latents: Tensor,
        timestep: Tensor,
        target: Tensor,
        clear_outputs: Callable[[], None],
    ) -> Tensor:
        """The prompt's embedding with vectors after the concept, optimized so that the U-Net predicts `target`."""
        embedding, start = work.embed([prompt.text]), work.concept_positions(prompt).stop
        if not self.options.adversarial_steps:
            return embedding
        initial = torch.rand(1, self.options.adversarial_vectors, embedding.shape[-1], device=embedding.device)
        vectors = work.state.setdefault(f"vectors of {prompt.concept}", initial).requires_grad_()
        optimizer = torch.optim.Adam([vectors], 0.1, weight_decay=0.1)

        def splice_vectors() -> Tensor:
            prefix, suffix = embedding[:, :start], embedding[:, start + vectors.shape[1] :]
            return torch.cat([prefix, vectors, suffix], 1)[:, : work.positions]

        for _ in range(self.options.adversarial_steps):
            optimizer.zero_grad()
            (work.predict(latents, timestep, splice_vectors()) - target).square().mean().backward(inputs=[vectors])
            optimizer.step()
            clear_outputs()
        return splice_vectors().detach()


def compute_concept_mask(maps: list[Tensor], tokens: range, side: int) -> Tensor:
    """The concept's binary mask, from the (heads, pixels, tokens) `maps` whose side is closest to `side / 4`."""
    pixel_count = min({attention.shape[1] for attention in maps}, key=lambda count: abs(math.log(count * 16 / side**2)))
    selected = [attention for attention in maps if attention.shape[1] == pixel_count]
    mean = torch.stack([attention[..., list(tokens)].mean((0, 2)) for attention in selected]).mean(0)
    return (mean - mean.min() > _MASK_THRESHOLD * (mean.max() - mean.min())).float().view(math.isqrt(pixel_count), -1)


def compute_locality_loss(output: Tensor, outside_mask: Tensor) -> Tensor:
    """The mean square of an eraser's `output` over the pixels in `outside_mask`."""
    mask = interpolate(outside_mask[None, None], math.isqrt(output.shape[1])).flatten()
    return (mask * output[0].float().square().mean(-1)).sum() / (mask.sum() + 1e-9)


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [Receler]
