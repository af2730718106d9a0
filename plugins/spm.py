import math
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
lazy import torch
lazy from peft import LoraConfig, inject_adapter_in_model
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, TextOptions, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure

_CYCLE_COUNT, _ANCHOR_COUNT = 3, 4


class SpmOptions(TrainingOptions, TextOptions):
    learning_rate: PositiveFloat = 1e-4
    """The peak learning rate of AdamW."""
    steps: PositiveInt = 3000
    """The number of optimizer steps."""
    warmup_steps: NonNegativeInt = 500
    """The number of linear warmup steps before the cosine schedule."""
    surrogate: Literal["empty", "anchor"] = "empty"
    """The prompt that replaces the concept: the empty prompt, or the concept's anchor."""
    eta: NonNegativeFloat = 1
    """The negative guidance scale of the regression target."""
    anchoring: NonNegativeFloat = 1000
    """The weight of the loss that preserves the predictions for random embeddings."""
    gate_power: PositiveFloat = 1
    """The exponent of the gate that scales the adapter. The authors' code uses 2."""
    sampling_steps: int = Field(30, ge=2)
    """The number of DDIM steps in a sampled trajectory."""
    reuse: PositiveInt = 8
    """The number of optimizer steps that share one sampled trajectory."""


class Spm(ErasureMethod):
    """Semi-permeable membrane: a rank-1 LoRA, applied as strongly as a prompt resembles the concept."""

    name = "spm"
    options_type = SpmOptions

    def settings(self, work: Erasure) -> dict[str, Any]:
        return {"concepts": sorted({prompt.concept for prompt in work.forget}), "power": self.options.gate_power}

    @classmethod
    def attach(cls, pipeline: Any, settings: dict[str, Any]) -> None:
        layer_types = (torch.nn.Linear, torch.nn.Conv2d)
        paths = [
            name
            for name, module in pipeline.unet.named_modules()
            if ".attentions." in name and isinstance(module, layer_types)
        ]
        inject_adapter_in_model(LoraConfig(r=1, lora_alpha=1, target_modules=paths), pipeline.unet)
        encode, gates = pipeline.encode_prompt, [torch.ones(1)]

        def encode_prompt(
            prompt: str | list[str] | None, device: Any, num_images_per_prompt: int, *args: Any, **kwargs: Any
        ) -> Any:
            texts = [prompt] if isinstance(prompt, str) else prompt or []  # Without text, the gate is 1.
            values = [max(compute_gate(pipeline, text, name) for name in settings["concepts"]) for text in texts] or [1]
            copies = num_images_per_prompt if texts else 1
            gates[0] = torch.tensor(values).pow(settings["power"]).repeat_interleave(copies)
            return encode(prompt, device, num_images_per_prompt, *args, **kwargs)

        def scale_output(_: Any, __: Any, output: Tensor) -> Tensor:
            rows = gates[0].to(output).repeat(len(output) // len(gates[0]))  # Guidance doubles the batch.
            return output * rows.view(-1, *[1] * (output.ndim - 1))

        pipeline.encode_prompt = encode_prompt
        for path in paths:
            pipeline.unet.get_submodule(path).lora_B["default"].register_forward_hook(scale_output)

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        options, prompts = self.options, self.options.chosen(work.forget)
        weights = {name: weight for name, weight in work.unet.named_parameters() if "lora_" in name}

        def compute_loss(step: int) -> Tensor:
            prompt, trajectory = work.trajectory(prompts, step, options.sampling_steps, options.reuse)
            step_count = int(torch.randint(1, options.sampling_steps, ()))
            latents = trajectory[step_count]
            timestep = torch.tensor([work.timesteps - 1 - work.timesteps * step_count // options.sampling_steps])
            concept, surrogate = work.embed([prompt.text, prompt.anchor_text if options.surrogate == "anchor" else ""])
            embeddings = torch.stack([concept, *(sample_anchor(concept) for _ in range(_ANCHOR_COUNT)), surrogate])
            base = work.predict_originally(latents, timestep, embeddings)
            edited = work.predict(latents, timestep, embeddings[:-1])
            erasure_error = edited[0] - (base[-1] - options.eta * (base[0] - base[-1]))
            return erasure_error.square().mean() + options.anchoring * (edited[1:] - base[1:-1]).square().mean()

        def compute_rate_factor(step: int) -> float:
            if step < options.warmup_steps:
                return step / options.warmup_steps
            progress = (step - options.warmup_steps) / (options.steps - options.warmup_steps)
            return (1 + math.cos(math.pi * (_CYCLE_COUNT * progress % 1))) / 2

        work.minimise(compute_loss, weights, **options.schedule(), weight_decay=0.01, factor=compute_rate_factor)
        return weights


def sample_anchor(concept: Tensor) -> Tensor:
    """Rejection-samples an embedding with about the norm of `concept`, with acceptance probability 1 - cosine."""
    while True:
        candidate = torch.randn_like(concept)
        if torch.rand(()) < 1 - torch.cosine_similarity(candidate.flatten(), concept.flatten(), 0).cpu():
            return candidate / candidate.norm() * concept.norm() * (0.8 + 0.4 * torch.rand(()))


def compute_gate(pipeline: Any, text: str, concept: str) -> float:
    ids = pipeline.tokenizer([text, concept], padding="max_length", truncation=True, return_tensors="pt").input_ids
    text_ids, concept_ids = (set(row.tolist()) - set(pipeline.tokenizer.all_special_ids) for row in ids)
    with torch.no_grad():
        text_states, concept_states = pipeline.text_encoder(ids.to(pipeline.text_encoder.device))[0].flatten(1)
    return max(
        float(torch.cosine_similarity(text_states, concept_states, 0)), len(text_ids & concept_ids) / len(concept_ids)
    )


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [Spm]
