"""A LLaVA-1.5 with random weights, and the real processor class and chat template. Nothing is downloaded."""

import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoModelForImageTextToText, CLIPImageProcessor, LlamaTokenizer, LlavaConfig, LlavaProcessor

from unlearn_plugins import data_file

TEXT_LAYERS, VISION_LAYERS = 32, 24


def build_llava_processor(after_answer: str = " ") -> Any:
    """The published template follows an answer with a space, and no end token."""
    bpe_tokenizer = Tokenizer(models.BPE())
    bpe_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    special_tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    texts = [str(data_file(name)) for name in ("domains.yaml", "refusals.txt", "synonyms.yaml")]
    bpe_tokenizer.train(texts, trainers.BpeTrainer(vocab_size=1500, special_tokens=special_tokens, show_progress=False))
    bpe = json.loads(bpe_tokenizer.to_str())["model"]
    tokenizer = LlamaTokenizer(bpe["vocab"], [tuple(pair) for pair in bpe["merges"]], add_bos_token=True)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<image>"]})
    chat_template = (
        "{% for turn in messages %}{{ turn.role.upper() }}: {% for part in turn.content %}"
        "{{ '<image>\n' if part.type == 'image' else part.text }}{% endfor %}"
        "{{ ' ' if turn.role == 'user' else '" + after_answer + "' }}{% endfor %}"
        "{{ 'ASSISTANT:' if add_generation_prompt else '' }}"
    )
    image_processor = CLIPImageProcessor(size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336})
    return LlavaProcessor(image_processor, tokenizer, 14, "default", chat_template, num_additional_image_tokens=1)


def build_llava_config(depth: float = 1) -> Any:
    """Return the 7B model's config, with the fraction `depth` of the layers of both towers."""
    config: Any = LlavaConfig()
    config.text_config.vocab_size = 32064
    config.text_config.num_hidden_layers = round(TEXT_LAYERS * depth)
    config.vision_config.num_hidden_layers = round(VISION_LAYERS * depth)
    return config


def save_random_llava(directory: Path, depth: float) -> None:
    # Stock TRL trains on whatever follows the answer, so both trainers get the end token from the template.
    processor, config = build_llava_processor(after_answer="</s>"), build_llava_config(depth)
    config.image_token_index = processor.image_token_id
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)
    processor.save_pretrained(directory)
