"""Prompt files with which an erasure would change nothing, or train towards an empty anchor."""

from pathlib import Path

import pytest
from diffusion_support import SHORT_OPTIONS

from unlearn_plugins import UnlearnError
from unlearn_plugins.diffusion.model import DiffusionModel

pytestmark = pytest.mark.slow

PREFIX_TO_LIMIT = "red " * 13  # With the concept and the two special tokens, the tiny tokenizer's 16.


def write_prompts(training="a {concept}", test="one {concept}", anchor="circle"):
    Path("prompts.yaml").write_text(
        f"object:\n  training: ['{training}']\n  test: ['{test}']\n  concepts:\n    star: {anchor}\n    heart:\n"
    )
    return "data=prompts.yaml"


@pytest.mark.parametrize("name", SHORT_OPTIONS)
def test_a_concept_past_the_token_limit_is_refused_before_any_image(
    harness, get_diffusion_overrides, monkeypatch, name
):
    monkeypatch.setattr(DiffusionModel, "render", lambda *_: pytest.fail("An image was sampled."))
    with pytest.raises(UnlearnError, match=r"'star' is past the text encoder's limit of 16 tokens.*needs 17"):
        harness.run(*get_diffusion_overrides(name), write_prompts(training=PREFIX_TO_LIMIT + "red {concept}"))
    assert not Path("run").exists()


def test_a_test_prompt_is_checked_too(harness, get_diffusion_overrides):
    with pytest.raises(UnlearnError, match="past the text encoder's limit"):
        harness.run(*get_diffusion_overrides("uce"), write_prompts(test=PREFIX_TO_LIMIT + "red {concept}s"))


def test_an_anchor_that_differs_only_past_the_limit_is_refused(harness, get_diffusion_overrides):
    with pytest.raises(UnlearnError, match="same tokens with 'star' as with its anchor 'star shape'"):
        harness.run(
            *get_diffusion_overrides("uce"), write_prompts(training=PREFIX_TO_LIMIT + "{concept}", anchor="star shape")
        )


def test_a_long_prompt_runs_if_its_concept_is_within_the_limit(harness, get_diffusion_overrides):
    run = harness.run(*get_diffusion_overrides("uce"), write_prompts(training=PREFIX_TO_LIMIT + "{concept} on white"))
    assert run.is_finished


@pytest.mark.parametrize("anchor", ["", "''", "' '", "~", "null", "None"])
def test_an_empty_anchor_is_refused_when_planning(harness, get_diffusion_overrides, anchor):
    with pytest.raises(UnlearnError, match=r"anchor of 'star' in object\.concepts is empty"):
        harness.plan(*get_diffusion_overrides("ca"), write_prompts(anchor=anchor))
