"""A tiny `StableDiffusionPipeline`, trained from scratch on synthetic shapes."""

import json
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from random import Random
from typing import Any

import numpy
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor
from torch.nn.functional import mse_loss
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.shapes import draw_shape
from unlearn_plugins.utils.progress import make_progress_bar

VERSION = 1  # Part of the cache directory's name. Increment it when the model changes.
_IMAGE_SIDE, _MAX_TOKENS, _HIDDEN_SIZE, _IMAGES_PER_LABEL = 32, 16, 64, 60
_VAE_STEPS, _VAE_BATCH_SIZE, _VAE_LEARNING_RATE = 900, 16, 4e-3
_UNET_STEPS, _UNET_BATCH_SIZE, _UNET_LEARNING_RATE, _CAPTION_DROPOUT = 2000, 32, 2e-3, 0.1


def build_random_pipeline(texts: Iterable[str]) -> Any:
    """Each word of `texts` is one token."""
    torch.manual_seed(0)
    tokenizer = _train_tokenizer(texts)
    special_tokens: dict[str, Any] = {
        f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")
    }
    sizes: dict[str, Any] = {
        "hidden_size": _HIDDEN_SIZE,
        "intermediate_size": 2 * _HIDDEN_SIZE,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
    }
    text_config = CLIPTextConfig(
        vocab_size=len(tokenizer), max_position_embeddings=_MAX_TOKENS, **sizes, **special_tokens
    )
    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(16, 16, 32),
        norm_num_groups=4,
        sample_size=_IMAGE_SIDE,
        mid_block_add_attention=False,
    )
    unet = UNet2DConditionModel(
        sample_size=_IMAGE_SIDE // 4,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(32, 64),
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=_HIDDEN_SIZE,
        attention_head_dim=2,
    )
    scheduler = DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        steps_offset=1,
        prediction_type="v_prediction",
        timestep_spacing="trailing",
    )
    return StableDiffusionPipeline(vae, CLIPTextModel(text_config), tokenizer, unet, scheduler, None, None, None, False)


def train_pipeline(device: torch.device) -> Any:
    domain, random = load_templates("prompts/shapes.yaml")["object"], Random(0)
    labels, templates = list(product(domain["concepts"], domain["slots"]["color"])), domain["training"] + domain["test"]
    captions = [template.format(concept=shape, color=color) for shape, color in labels for template in templates]
    images = [
        numpy.asarray(draw_shape(*label, random, _IMAGE_SIDE, oversampling=4))
        for label in labels
        for _ in range(_IMAGES_PER_LABEL)
    ]
    pixels = torch.from_numpy(numpy.stack(images)).permute(0, 3, 1, 2).to(device) / 127.5 - 1
    pipeline = build_random_pipeline(captions).to(device)
    latents = _train_vae(pipeline.vae, pixels)
    token_ids = pipeline.tokenizer([*captions, ""], padding="max_length", return_tensors="pt").input_ids.to(device)

    def compute_loss() -> Tensor:
        indices = torch.randint(len(latents), (_UNET_BATCH_SIZE,))
        caption_indices = indices // _IMAGES_PER_LABEL * len(templates) + torch.randint(
            len(templates), (_UNET_BATCH_SIZE,)
        )
        caption_indices[torch.rand(_UNET_BATCH_SIZE) < _CAPTION_DROPOUT] = -1
        # Biased toward high noise, where the caption matters most.
        timesteps = (torch.rand(_UNET_BATCH_SIZE).sqrt() * 1000).long().clamp(max=999).to(device)
        clean, noise = latents[indices], torch.randn_like(latents[indices])
        noisy = pipeline.scheduler.add_noise(clean, noise, timesteps)
        predicted = pipeline.unet(noisy, timesteps, pipeline.text_encoder(token_ids[caption_indices])[0]).sample
        return mse_loss(predicted, pipeline.scheduler.get_velocity(clean, noise, timesteps))

    _train_parameters(
        compute_loss,
        [*pipeline.unet.parameters(), *pipeline.text_encoder.parameters()],
        _UNET_STEPS,
        _UNET_LEARNING_RATE,
        "U-Net",
    )
    return pipeline


def _train_vae(vae: Any, pixels: Tensor) -> Tensor:
    """Sets the VAE's `scaling_factor` for unit variance, and returns the scaled latents of `pixels`."""

    def compute_loss() -> Tensor:
        batch = pixels[torch.randint(len(pixels), (_VAE_BATCH_SIZE,))]
        posterior = vae.encode(batch).latent_dist
        return mse_loss(vae.decode(posterior.sample()).sample, batch) + 1e-6 * posterior.kl().mean()

    _train_parameters(compute_loss, list(vae.parameters()), _VAE_STEPS, _VAE_LEARNING_RATE, "VAE")
    with torch.no_grad():
        latents = torch.cat([vae.encode(batch).latent_dist.mean for batch in pixels.split(128)])
    vae.register_to_config(scaling_factor=1 / latents.std().item())
    return latents * vae.config.scaling_factor


def _train_parameters(
    compute_loss: Callable[[], Tensor], weights: Sequence[Tensor], steps: int, learning_rate: float, component: str
) -> None:
    optimizer = torch.optim.AdamW(weights, learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, learning_rate, steps, pct_start=0.05, cycle_momentum=False
    )
    with make_progress_bar(f"Training the tiny model's {component}, once", steps, "step") as bar:
        for _ in range(steps):
            compute_loss().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            bar.update()


def _train_tokenizer(texts: Iterable[str]) -> Any:
    bpe = Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    bpe.pre_tokenizer = pre_tokenizers.Whitespace()
    special_tokens = ["<|startoftext|>", "<|endoftext|>"]
    trainer = trainers.BpeTrainer(special_tokens=special_tokens, end_of_word_suffix="</w>", show_progress=False)
    bpe.train_from_iterator(texts, trainer)
    merges: list[Any] = [tuple(pair) for pair in json.loads(bpe.to_str())["model"]["merges"]]
    # Other words fall back to characters. The end token has the last id, as in CLIP.
    characters = [character + end for character in sorted(pre_tokenizers.ByteLevel.alphabet()) for end in ("", "</w>")]
    tokens = dict.fromkeys([*characters, *sorted(map("".join, merges)), *special_tokens])
    return CLIPTokenizer({token: index for index, token in enumerate(tokens)}, merges, model_max_length=_MAX_TOKENS)
