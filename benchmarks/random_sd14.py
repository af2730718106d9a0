"""Stable Diffusion 1.4's U-Net with random weights, in a pipeline that needs no download."""

from typing import Any

import torch
from diffusers import UNet2DConditionModel
from transformers import CLIPTextModel

from unlearn_plugins.diffusion.tiny import build_random_pipeline


def build_sd14_unet(latent_side: int = 64) -> Any:
    """Return the U-Net on the meta device. The other defaults of its class are those of SD 1."""
    with torch.device("meta"):
        return UNet2DConditionModel(sample_size=latent_side, cross_attention_dim=768)


def build_random_sd14(latent_side: int = 64) -> Any:
    """The text encoder has the real width and length, and one layer."""
    pipeline, unet = (
        build_random_pipeline(["star"]),
        build_sd14_unet(latent_side).to_empty(device="cpu").requires_grad_(False),
    )
    for name, weight in unet.named_parameters():
        bound = weight[0].numel() ** -0.5
        weight.uniform_(-bound, bound) if weight.ndim > 1 else weight.fill_(name.endswith("weight"))
    config = pipeline.text_encoder.config
    config.hidden_size, config.max_position_embeddings, pipeline.tokenizer.model_max_length = 768, 77, 77
    pipeline.register_modules(unet=unet, text_encoder=CLIPTextModel(config).requires_grad_(False))
    pipeline.scheduler.register_to_config(prediction_type="epsilon")
    return pipeline
