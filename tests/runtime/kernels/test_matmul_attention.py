"""Matmul attention, against Transformers' SDPA."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from unlearn_plugins.datasets.questions import make_templated_examples
from unlearn_plugins.runtime.kernels import matmul_attention
from unlearn_plugins.runtime.kernels.matmul_attention import compute_attention


def assert_matches_sdpa(group_size, query_count, mask_type, is_causal):
    torch.manual_seed(0)
    shapes = [(2, 2 * group_size, query_count, 8), (2, 2, 5, 8), (2, 2, 5, 8)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    can_attend = (torch.rand(2, 1, query_count, 5) < 0.5).index_fill(-1, torch.tensor(0), True)
    mask = {"none": None, "boolean": can_attend, "additive": can_attend.float().log()}[mask_type]
    module = SimpleNamespace(is_causal=is_causal, num_key_value_groups=group_size)

    def compute_results(attention):
        output, _ = attention(module, *inputs, mask, scaling=0.3)
        return [output, *torch.autograd.grad(output.square().sum(), inputs)]

    torch.testing.assert_close(compute_results(compute_attention), compute_results(sdpa_attention_forward))


@pytest.mark.parametrize("group_size", [1, 2, 3])
@pytest.mark.parametrize("query_count", [2, 5])
@pytest.mark.parametrize(
    ("mask_type", "is_causal"),
    [("none", False), ("boolean", False), ("boolean", True), ("additive", False), ("additive", True)],
)
def test_outputs_and_gradients_match(monkeypatch, group_size, query_count, mask_type, is_causal):
    monkeypatch.setattr(matmul_attention, "sdpa_attention_forward", lambda *_, **__: pytest.fail("Fell back to SDPA."))
    assert_matches_sdpa(group_size, query_count, mask_type, is_causal)


@pytest.mark.parametrize(("query_count", "mask_type"), [(1, "boolean"), (5, "none")])
def test_a_single_query_or_an_implicit_causal_mask_falls_back(monkeypatch, query_count, mask_type):
    fallback = Mock(wraps=sdpa_attention_forward)
    monkeypatch.setattr(matmul_attention, "sdpa_attention_forward", fallback)
    assert_matches_sdpa(2, query_count, mask_type, is_causal=True)
    fallback.assert_called_once()


@pytest.mark.parametrize("name", ["idefics3", "llava", "mllama", "qwen"])
def test_every_family_matches_eager_attention(harness, get_model_directory, name):
    logits = []
    for attention, implementation in (("sdpa", "matmul"), ("eager", "eager")):
        plan, model = harness.load(
            f"model={get_model_directory(name)}", "dtype=bfloat16", f"attention={attention}", "fast.cache=false"
        )
        assert model.language_model.config._attn_implementation == implementation
        (examples,) = make_templated_examples(plan.train.forget[:1], plan.train, 0)
        logits.append(model.score({"forget": examples}, plan.recipe)["forget"].logits.float())
    assert (logits[0] - logits[1]).norm() < 0.03 * logits[1].norm()
