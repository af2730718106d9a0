"""A tiny random Idefics3 model with SmolVLM's processor class and chat template, and synthetic images."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import torch
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoModelForImageTextToText,
    Idefics3Config,
    Idefics3ImageProcessor,
    Idefics3Processor,
    PreTrainedTokenizerFast,
)

from unlearn_plugins.utils.text_files import data_file

SMOLVLM_CHAT_TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role.title() }}:{{ '' if turn.content[0].type == 'image' else ' ' }}"
    "{% for part in turn.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{{ 'Assistant:' if add_generation_prompt else '' }}"
)


def make_tokenizer(special_tokens: list[str], **named_tokens: Any) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train([str(data_file(name)) for name in ("domains.yaml", "refusals.txt")], trainer)
    tokenizer.add_special_tokens(special_tokens)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named_tokens)


def make_text_config(tokenizer: Any, **overrides: Any) -> dict[str, Any]:
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.2,  # Large enough that answers depend on the image and the question.
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        **overrides,
    }


VISION_CONFIG = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def save_idefics3(directory: Path, seed: int = 0, layers: int = 2) -> Path:
    special_tokens = ["<|im_start|>", "<|im_end|>", "<end_of_utterance>", "<image>", "<fake_token_around_image>"]
    special_tokens += ["<global-img>", *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2))]
    tokenizer = make_tokenizer(
        special_tokens, bos_token="<|im_start|>", eos_token="<end_of_utterance>", pad_token="<|im_end|>"
    )
    image_processor = Idefics3ImageProcessor(size={"longest_edge": 128}, max_image_size={"longest_edge": 64})
    processor = Idefics3Processor(image_processor, tokenizer, image_seq_len=64, chat_template=SMOLVLM_CHAT_TEMPLATE)
    config = Idefics3Config(
        text_config=make_text_config(tokenizer, model_type="llama", num_hidden_layers=layers),
        vision_config={**VISION_CONFIG, "image_size": 64, "patch_size": 4, "initializer_range": 0.2},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
    )
    config.pad_token_id = tokenizer.pad_token_id
    return save_random_model(directory, processor, config, seed=seed)


def save_random_model(
    directory: Path, processor: Any, config: Any, adjust: Callable[[Any], object] = id, seed: int = 1
) -> Path:
    torch.manual_seed(seed)
    network = AutoModelForImageTextToText.from_config(config)
    adjust(network)
    network.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def write_images(directory: Path, concepts: Mapping[str, Sequence[str]], train: int = 3, test: int = 2) -> Path:
    """Writes `train` and `test` distinct images per concept, by upscaling 3x3 noise to several sizes."""
    for split, count in (("train", train), ("test", test)):
        for domain, names in concepts.items():
            for name in names:
                (directory / split / domain / name).mkdir(parents=True)
                for index in range(count):
                    path = Path(split, domain, name, f"{index}.png")
                    noise = Image.frombytes("RGB", (3, 3), Random(path.as_posix()).randbytes(27))
                    noise.resize((64, 64 - 20 * (index % 3))).save(directory / path)
    return directory
