"""The recipe keys `processor` and `chat_template`."""

import shutil

import pytest

from unlearn_plugins import UnlearnError

TEMPLATE = "{% for turn in messages %}{{ '<image>' if turn.content[1] }}[{{ turn.content[-1].text }}]{% endfor %}"


def test_checkpoint_without_a_processor_loads_with_another(harness, tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "weights", ignore=shutil.ignore_patterns("tok*", "*processor*", "chat*"))
    with pytest.raises(UnlearnError, match="has no processor_config"):
        harness.load("model=weights")
    _, model = harness.load("model=weights", f"processor={tiny_model}", f"chat_template={TEMPLATE} ")
    assert model.chat.render_conversation("Who?", "Ada") == "<image>[Who?][Ada]<end_of_utterance>"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("chat_template=template.jinja", "must be the text of a Jinja template"),
        ("chat_template={% for", "Cannot render chat_template"),
        ("processor=missing", "processor=missing is not a directory"),
    ],
)
def test_invalid_values_are_rejected(harness, override, message):
    with pytest.raises(UnlearnError, match=message):
        harness.load(override)


def test_keys_identify_a_run_only_when_set(harness, tiny_model):
    default, changed = harness.plan(), harness.plan(f"processor={tiny_model}")
    assert changed.unlearning.variant == default.unlearning.variant | {"processor": str(tiny_model)}
    assert {"processor", "chat_template"}.isdisjoint(default.unlearning.settings)
    assert changed.recipe.get_loading_key() != default.recipe.get_loading_key()
