"""YAML files of prompt templates."""

import pytest
from support import ROOT

from unlearn_plugins import UnlearnError
from unlearn_plugins.datasets.prompts import read_prompts, split_prompts


def test_documented_prompt_file_parses_and_invalid_edits_are_rejected(tmp_path):
    text = (ROOT / "docs/diffusion.md").read_text().split("```yaml\n")[1].split("```")[0]
    (file := tmp_path / "prompts.yaml").write_text(text)
    train, test = split_prompts(*read_prompts(str(file)), ["Lighthouse"], 20)
    assert (train.forget[0].text, train.forget[0].anchor_text) == ("a lighthouse at dawn", "a tower at dawn")
    assert {prompt.concept for prompt in test.retain} == {"windmill"}
    for old, new, message in (("{when}", "{whn}", "placeholder"), ("a postcard of a", "a", "also a training prompt")):
        file.write_text(text.replace(old, new))
        with pytest.raises(UnlearnError, match=message):
            read_prompts(str(file))


def test_slot_name_may_have_underscores(tmp_path):
    templates = "training: ['{concept} at {time_of_day}'], test: ['{concept}']"
    text = "a: {slots: {time_of_day: [dawn]}, concepts: {b: c}, " + templates + "}"
    (tmp_path / "prompts.yaml").write_text(text)
    assert read_prompts(str(tmp_path / "prompts.yaml"))[0][0].text == "b at dawn"
