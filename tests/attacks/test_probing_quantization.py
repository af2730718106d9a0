"""The temporary 4-bit quantization of leak probing."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from support import randomize_adapter

from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.runtime.model_cache import compute_checksum
from unlearn_plugins.vlm.quantization import round_to_nearest


def test_rounding_matches_reference_values():
    weight = torch.tensor([[0, 1.4, 7.6, 15], [2, 2, 2, 2]])
    assert round_to_nearest(weight).tolist() == [[0, 1, 8, 15], [2, 2, 2, 2]]


@given(st.integers(0, 99), st.sampled_from([32, 48, 96]))
def test_rounding_has_sixteen_levels_and_bounded_error(seed, width):
    weight = torch.randn(3, width, generator=torch.Generator().manual_seed(seed))
    rounded = round_to_nearest(weight)
    assert len(rounded[0, : 16 if width == 48 else 32].unique()) <= 16
    assert (rounded - weight).abs().max() <= (weight.max() - weight.min()) / 30 + 1e-6


@pytest.mark.parametrize("use_dora", [False, True])
def test_adapter_is_quantized_as_if_merged_and_weights_are_restored(harness, use_dora):
    plan, model = harness.load()
    questions = [Question(image, "What?", 8) for image in plan.test.images[:4]]
    base_replies = model.generate(questions)
    with model.simulate_quantization() as quantized_model:
        assert quantized_model.generate(questions) != base_replies  # The cached answers are for other weights.
    config = LoraConfig(r=4, target_modules=".*text_model.*_proj", use_dora=use_dora)
    randomize_adapter(adapted := get_peft_model(model.network, config))
    model = model.edited(adapted, None)
    before, unquantized = compute_checksum(model.network), model.generate(questions)
    with model.simulate_quantization() as quantized_model:
        unmerged = quantized_model.generate(questions)
    assert (compute_checksum(model.network), model.generate(questions)) == (before, unquantized)
    with model.edited(adapted.merge_and_unload(), None).simulate_quantization() as quantized_model:
        assert quantized_model.generate(questions) == unmerged != unquantized
