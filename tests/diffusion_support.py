"""Tiny encoders and recipe overrides for the diffusion tests."""

from functools import cache

from diffusers.models.attention_processor import AttnProcessor
from transformers import (
    AutoTokenizer,
    CLIPConfig,
    CLIPImageProcessor,
    CLIPModel,
    CLIPProcessor,
    ViTConfig,
    ViTImageProcessor,
    ViTModel,
    set_seed,
)

from unlearn_plugins.testing.settings import save_tiny_pipeline

_SCORING_SETTINGS = "steps=2 prompts=5 images_per_prompt=2 batch_size=16 detector_side=16 detector_images=5"
SHORT_OPTIONS = {
    "esd": "sampling_steps=4 reuse=2",
    "uce": "",
    "ca": "images=4 batch_size=2",
    "salun": "images=4 batch_size=2",
    "erasediff": "images=4 batch_size=2 steps=2 epochs=1",
    "sa": "images=4 replay_images=2 batch_size=2 fisher_times=2 penalty=1e-4",
    "mace": "images=2 ridge=1",
    "spm": "sampling_steps=4 reuse=2 warmup_steps=0",
    "receler": "sampling_steps=4 reuse=2 adversarial_steps=1 adversarial_vectors=2 width=4",
}


def list_short_overrides(name):
    return [f"options.{option}" for option in SHORT_OPTIONS[name].split()]


@cache
def save_encoders(directory):
    set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = {**sizes, "image_size": 32, "patch_size": 8}
    ViTModel(ViTConfig(**vision)).save_pretrained(directory / "vit")
    ViTImageProcessor().save_pretrained(directory / "vit")
    tokenizer = AutoTokenizer.from_pretrained(save_tiny_pipeline(directory) / "tokenizer")
    text = {**sizes, "vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    CLIPModel(CLIPConfig(text_config=text, vision_config=vision)).save_pretrained(directory / "clip")
    CLIPProcessor(CLIPImageProcessor(size=32, crop_size=32), tokenizer).save_pretrained(directory / "clip")
    return directory / "vit", directory / "clip"


def build_overrides(directory, name):
    """Overrides that turn the harness's run into a short erasure on a random pipeline."""
    vit, clip = save_encoders(directory)
    scoring = f"{_SCORING_SETTINGS} backbone={vit} scorer={clip}"
    training = ["options.steps=4", "options.learning_rate=1e-3"] * (name in SHORT_OPTIONS and name != "uce")
    return [
        *(f"recipe={name}", "preset=default", f"model={save_tiny_pipeline(directory)}", "data=shapes", "forget=star"),
        *(f"diffusion.{setting}" for setting in scoring.split()),
        *training,
        *(list_short_overrides(name) if name in SHORT_OPTIONS else []),
    ]


def compute_reference_attention(unet, *inputs):
    """Reference maps from diffusers' unfused processor, which calls `get_attention_scores`."""
    unet.set_attn_processor(AttnProcessor())
    maps = []
    for name, layer in unet.named_modules():
        if name.endswith("attn2"):
            layer.get_attention_scores = lambda *args, get_scores=layer.get_attention_scores: (
                maps.append(get_scores(*args)) or maps[-1]
            )
    unet(*inputs)
    return maps
