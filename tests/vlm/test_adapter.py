"""The defaults and target modules of the LoRA adapter."""

from support import read_adapter_weights

from unlearn_plugins.config.schema import Lora


def test_lora_has_the_papers_defaults():
    assert Lora() == Lora(rank=128, alpha=256, dropout=0.05)


def test_lora_covers_the_language_model_and_nothing_else(harness):
    layers = {name.removeprefix("base_model.model.").split(".lora_")[0] for name in read_adapter_weights(harness.fit())}
    parts = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    assert layers == {f"model.text_model.layers.{index}.{part}" for index in (0, 1) for part in parts}
