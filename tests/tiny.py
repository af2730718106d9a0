"""Small random models of real classes, with real processors and chat templates. Nothing is downloaded."""

import torch
from random_llava import build_llava_processor
from transformers import (
    Gemma3Config,
    Gemma3ImageProcessor,
    Gemma3Processor,
    Idefics3Processor,
    LlavaConfig,
    MllamaConfig,
    MllamaImageProcessor,
    MllamaProcessor,
    Qwen2_5_VLConfig,
    Qwen2_5_VLProcessor,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
    SmolVLMConfig,
    SmolVLMImageProcessor,
    SmolVLMProcessor,
    SmolVLMVideoProcessor,
)

from unlearn_plugins.testing.tiny import (
    SMOLVLM_CHAT_TEMPLATE,
    VISION_CONFIG,
    make_text_config,
    make_tokenizer,
    save_idefics3,
    save_random_model,
)


def save_smolvlm2(directory):
    base_processor = Idefics3Processor.from_pretrained(save_idefics3(directory))
    image_processor = SmolVLMImageProcessor(size={"longest_edge": 128}, max_image_size={"longest_edge": 64})
    processor = SmolVLMProcessor(
        image_processor, base_processor.tokenizer, SmolVLMVideoProcessor(), 64, SMOLVLM_CHAT_TEMPLATE
    )
    config = SmolVLMConfig(
        text_config=make_text_config(base_processor.tokenizer, model_type="llama"),
        vision_config={**VISION_CONFIG, "image_size": 64, "patch_size": 4, "initializer_range": 0.2},
        scale_factor=2,
        image_token_id=base_processor.image_token_id,
        pad_token_id=base_processor.tokenizer.pad_token_id,
    )
    return save_random_model(directory, processor, config)


def save_llava(directory):
    processor = build_llava_processor()
    vision = {**VISION_CONFIG, "num_hidden_layers": 3, "image_size": 336, "patch_size": 14, "initializer_range": 0.2}
    config = LlavaConfig(
        text_config=make_text_config(processor.tokenizer, model_type="llama"),
        vision_config={**vision, "model_type": "clip_vision_model"},
        image_token_index=processor.image_token_id,
    )
    return save_random_model(directory, processor, config)


def make_chat_template(start, header, image, end):
    """ROLE in `header` is replaced by each turn's role."""
    return (
        f"{start}{{% for turn in messages %}}{header.replace('ROLE', '{{ turn.role }}')}"
        "{% for part in turn.content %}"
        f"{{{{ '{image}' if part.type == 'image' else part.text }}}}{{% endfor %}}{end}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{header.replace('ROLE', 'assistant')}{{% endif %}}"
    )


def save_mllama(directory, tile_size=28):
    """The published model's `tile_size` is 560 pixels."""
    special_tokens = [
        "<|begin_of_text|>",
        "<|start_header_id|>",
        "<|end_header_id|>",
        "<|eot_id|>",
        "<|pad|>",
        "<|image|>",
    ]
    tokenizer = make_tokenizer(special_tokens, bos_token=special_tokens[0], eos_token="<|eot_id|>", pad_token="<|pad|>")
    chat_template = make_chat_template(
        special_tokens[0], "<|start_header_id|>ROLE<|end_header_id|>\n\n", "<|image|>", "<|eot_id|>"
    )
    image_processor = MllamaImageProcessor(size={"height": tile_size, "width": tile_size}, max_image_tiles=4)
    image_token = len(tokenizer) - 1  # As in the real model, it has an embedding and no logit.
    config = MllamaConfig(
        text_config=make_text_config(
            tokenizer, vocab_size=image_token, num_hidden_layers=3, cross_attention_layers=[1]
        ),
        vision_config={
            **VISION_CONFIG,
            "image_size": tile_size,
            "num_global_layers": 1,
            "intermediate_layers_indices": [0],
            "vision_output_dim": 32,
            "initializer_range": 0.2,
        },
        image_token_index=image_token,
    )

    def enable_cross_attention(network):
        for name, gate in network.named_parameters():
            if name.endswith("_gate"):  # Their initial value, zero, would disable cross-attention.
                gate.data.fill_(1)

    return save_random_model(
        directory, MllamaProcessor(image_processor, tokenizer, chat_template), config, enable_cross_attention
    )


def save_qwen(directory):
    image_tokens = {name: f"<|{name}|>" for name in ("vision_start", "vision_end", "image_pad", "video_pad")}
    special_tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *image_tokens.values()]
    tokenizer = make_tokenizer(special_tokens, eos_token="<|im_end|>", pad_token="<|endoftext|>")
    system = "<|im_start|>system\nBe helpful.<|im_end|>\n"
    image = "<|vision_start|><|image_pad|><|vision_end|>"
    chat_template = make_chat_template(system, "<|im_start|>ROLE\n", image, "<|im_end|>\n")
    # Large enough for several attention windows, so that the tower reorders its patches.
    image_processor = Qwen2VLImageProcessor(size={"shortest_edge": 150 * 150, "longest_edge": 12845056})
    processor = Qwen2_5_VLProcessor(image_processor, tokenizer, Qwen2VLVideoProcessor(), chat_template=chat_template)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "fullatt_block_indexes": [1]}
    config = Qwen2_5_VLConfig(
        text_config=make_text_config(tokenizer, rope_parameters=rope),
        vision_config={**vision, "out_hidden_size": 64, "initializer_range": 0.2},
        **{
            f"{name.removesuffix('_pad')}_token_id": tokenizer.convert_tokens_to_ids(image_tokens[name])
            for name in image_tokens
        },
    )
    return save_random_model(directory, processor, config)


def save_gemma3(directory):
    """A model with no family. Its image tokens attend in both directions."""
    image_tokens = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    special_tokens = ["<pad>", "<bos>", "<start_of_turn>", "<end_of_turn>", *image_tokens.values()]
    roles = {
        "bos_token": "<bos>",
        "eos_token": "<end_of_turn>",
        "pad_token": "<pad>",
        "extra_special_tokens": image_tokens,
    }
    tokenizer = make_tokenizer(special_tokens, **roles)
    chat_template = make_chat_template("<bos>", "<start_of_turn>ROLE\n", "<start_of_image>", "<end_of_turn>\n")
    image_processor = Gemma3ImageProcessor(size={"height": 32, "width": 32})
    config = Gemma3Config(
        text_config=make_text_config(tokenizer, head_dim=16, tie_word_embeddings=False),
        tie_word_embeddings=False,
        vision_config={**VISION_CONFIG, "image_size": 32, "patch_size": 4, "initializer_range": 0.2},
        mm_tokens_per_image=16,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in image_tokens.items()},
    )

    def initialize_projector(network):
        torch.nn.init.normal_(network.model.multi_modal_projector.mm_input_projection_weight)

    return save_random_model(
        directory,
        Gemma3Processor(image_processor, tokenizer, chat_template, image_seq_length=16),
        config,
        initialize_projector,
    )


MODELS = {
    "idefics3": save_idefics3,
    "smolvlm2": save_smolvlm2,
    "llava": save_llava,
    "mllama": save_mllama,
    "qwen": save_qwen,
    "gemma3": save_gemma3,
}
