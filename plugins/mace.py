from collections.abc import Mapping

from pydantic import NonNegativeFloat, PositiveInt
lazy import torch
lazy from peft import LoraConfig, LoraModel
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure, Prompt, Recipe, Regression, Split, recording_attention


class MaceOptions(TrainingOptions):
    steps: PositiveInt = 50
    """The number of LoRA optimizer steps per concept."""
    images: PositiveInt = 8
    """The number of images to generate per concept."""
    ridge: NonNegativeFloat = 1000
    """The ridge penalty of both closed-form edits."""
    preserve: NonNegativeFloat = 0
    """The weight of the retained concepts' prompts in both closed-form edits."""
    focused: bool = True
    """Whether to sample mainly timesteps 200 to 400 of 1,000."""


class Mace(ErasureMethod):
    """Mass concept erasure: remap the concept's context tokens, suppress its attention with LoRA, and merge."""

    name = "mace"
    options_type = MaceOptions

    def updates(self, recipe: Recipe, train: Split) -> None:
        """Early stopping is unsupported, because each concept has its own training loop."""

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        def embed_rows(prompts: list[Prompt]) -> Tensor:
            return work.embed([prompt.text for prompt in prompts]).flatten(0, 1)

        weights, ridge = work.trainable("kv"), self.options.ridge
        preserved = embed_rows(work.retain) * self.options.preserve**0.5
        original = {name: weight.detach().clone() for name, weight in weights.items()}
        pairs = [pair_context_rows(work, prompt) for prompt in work.forget]
        inputs, anchor_inputs = map(torch.cat, zip(*pairs, strict=True))
        regression = Regression(inputs, preserved, ridge)
        for name, weight in weights.items():
            weight.data = regression.solve(anchor_inputs @ original[name].T, original[name], original[name])

        labels = sorted({prompt.label for prompt in work.forget})
        concepts = [[prompt for prompt in work.forget if prompt.label == label] for label in labels]
        deltas = [self._train_lora(work, prompts, list(weights)) for prompts in concepts]
        regression = Regression(torch.cat([*map(embed_rows, concepts)]), preserved, ridge)
        merged = {}
        for name, weight in weights.items():
            targets = [
                embed_rows(prompts) @ (weight + delta[name]).T for prompts, delta in zip(concepts, deltas, strict=True)
            ]
            merged[name] = regression.solve(torch.cat(targets), original[name], weight)
        return merged

    def _train_lora(self, work: Erasure, prompts: list[Prompt], names: list[str]) -> dict[str, Tensor]:
        """Trains a rank-1 LoRA on one concept's `prompts`, and returns the delta of each weight in `names`."""
        paths = [name.removesuffix(".weight") for name in names]
        lora = LoraModel(work.unet, LoraConfig(r=1, lora_alpha=1, target_modules=paths), "default")
        images, scaled_timesteps = work.images(prompts, self.options.images), torch.linspace(0, 999, work.timesteps)
        timestep_weights = (0.05 * (scaled_timesteps - 200)).sigmoid() - (0.05 * (scaled_timesteps - 400)).sigmoid()

        def compute_loss(step: int) -> Tensor:
            batch = images.draw(1, timestep_weights.multinomial(1) if self.options.focused else None)
            prompt = prompts[torch.randint(len(prompts), ())]
            columns = [*work.concept_positions(prompt), *range(work.length(prompt.text) - 1, work.positions)]
            with recording_attention(work.unet) as maps:
                work.predict(batch.latents, batch.times, [prompt.text])
            return torch.stack([attention[..., columns].norm() for attention in maps]).sum()

        factors = {name: weight for name, weight in work.unet.named_parameters() if "lora_" in name}
        work.minimise(compute_loss, factors, **self.options.schedule(), weight_decay=0.01, max_grad_norm=1)
        deltas = [work.unet.get_submodule(path).get_delta_weight("default").detach() for path in paths]
        lora.unload()
        vars(work.unet).pop("peft_config", None)
        return dict(zip(names, deltas, strict=True))


def pair_context_rows(work: Erasure, prompt: Prompt) -> tuple[Tensor, Tensor]:
    """Returns the embedding rows around the concept's tokens, and the matching rows of the anchor prompt."""
    span, (concept_rows, anchor_rows) = work.concept_positions(prompt), work.embed([prompt.text, prompt.anchor_text])
    anchor_stop = span.stop + work.length(prompt.anchor_text) - work.length(prompt.text)
    suffix_length = len(concept_rows) - max(span.stop, anchor_stop)
    return (
        torch.cat([concept_rows[: span.start], concept_rows[span.stop :][:suffix_length]]),
        torch.cat([anchor_rows[: span.start], anchor_rows[anchor_stop:][:suffix_length]]),
    )


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [Mace]
