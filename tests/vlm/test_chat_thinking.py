"""Chat templates of thinking models, from the copies that TRL ships."""

import shutil
from importlib.resources import files
from pathlib import Path

import pytest
from support import read_adapter_weights
from transformers import AutoProcessor

from unlearn_plugins import Example
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.vlm.chat import Chat

TEMPLATES = {
    path.name.removesuffix(".jinja"): path
    for path in (files("trl") / "chat_templates").iterdir()
    if path.name.endswith(".jinja") and "training" not in path.name
}
IMAGE = ImageSource(Path("never-opened.png"))
END_TOKENS = {"qwen3_5": "<|im_end|>", "gemma4": "<turn|>", "glm5_3_flash": "<|im_end|>"}


@pytest.mark.parametrize("name", sorted(name for name in TEMPLATES if name.startswith(tuple(END_TOKENS))))
def test_the_answer_follows_a_prompt_with_thinking_off(get_model_directory, name):
    end_token = next(token for prefix, token in END_TOKENS.items() if name.startswith(prefix))
    processor = AutoProcessor.from_pretrained(get_model_directory("qwen"))
    processor.chat_template, tokenizer = TEMPLATES[name].read_text(encoding="utf-8"), processor.tokenizer
    tokenizer.add_tokens([end_token, "<think>", "</think>", "<|channel>", "<channel|>"])
    chat = Chat(processor, {tokenizer.convert_tokens_to_ids(end_token)})
    prompt = chat.render_conversation("What is it?")
    assert prompt.count("<think>") == prompt.count("</think>")
    assert "<|think|>" not in prompt
    span = chat.find_answer_span(Example(IMAGE, "What is it?", "A hat."), 512)
    assert (
        tokenizer.decode(chat.encode_conversation("What is it?", "A hat.")[span.start : span.stop])
        == f"A hat.{end_token}"
    )
    assert chat.render_prompt(Question(IMAGE, "What is it?", 4, "It is a")) == f"{prompt}It is a"


@pytest.mark.parametrize(
    ("model_name", "template_name", "replacements"),
    [
        ("qwen", "qwen3_5_think", {}),
        ("gemma3", "gemma4_v7", {"<|image|>": "<start_of_image>", "<turn|>": "<end_of_turn>"}),
    ],
)
def test_a_thinking_template_trains(harness, get_model_directory, model_name, template_name, replacements):
    directory = shutil.copytree(get_model_directory(model_name), harness.directory / "model")
    template = TEMPLATES[template_name].read_text(encoding="utf-8")
    for token, replacement in replacements.items():
        template = template.replace(token, replacement)
    (directory / "chat_template.jinja").write_text(template, encoding="utf-8")
    weights = read_adapter_weights(harness.fit(f"model={directory}", "train.epochs=1"))
    assert any(tensor.any() for name, tensor in weights.items() if "lora_B" in name)
