import copy
from functools import partial

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.utils.checkpoint import checkpoint

from unlearn_plugins.runtime.kernels.fused_lora import fuse_adapters, sample_dropout_indices


def sample_mask(shape, probability):
    return torch.ones(shape.numel()).index_fill(0, sample_dropout_indices(shape.numel(), probability), 0).view(shape)


def make_networks(probability, bias=True, dtype=torch.float32, layer=torch.nn.Linear):
    torch.manual_seed(0)
    config = LoraConfig(r=3, lora_alpha=7, lora_dropout=probability, target_modules=["0"], init_lora_weights=False)
    reference = get_peft_model(torch.nn.Sequential(layer(12, 20, bias, dtype=dtype)), config)
    fuse_adapters(fused := copy.deepcopy(reference))
    return reference, fused


def compute_results(network, dtype=torch.float32):
    torch.manual_seed(1)
    inputs, grad_output = torch.randn(5, 4, 12, dtype=dtype, requires_grad=True), torch.randn(4, 5, 20, dtype=dtype)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        outputs = network(inputs.transpose(0, 1))
    outputs.backward(grad_output)
    return [outputs, inputs.grad, *(weight.grad for weight in network.parameters() if weight.requires_grad)]


@pytest.mark.parametrize("probability", [0.001, 0.05, 0.5])
def test_elements_drop_independently_at_the_stated_rate(probability):
    torch.manual_seed(0)
    dropped = 1 - torch.stack([sample_mask(torch.Size([8]), probability) for _ in range(8000)]).double()
    expected = torch.full((8, 8), probability**2, dtype=torch.double).fill_diagonal_(probability)
    standard_error = (expected * (1 - expected) / len(dropped)).sqrt()
    assert ((dropped.T @ dropped / len(dropped) - expected).abs() < 4 * standard_error + 1 / len(dropped)).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("probability", [0, 0.2])
def test_values_and_gradients_match_peft_under_the_same_mask(probability, bias, dtype, tolerance):
    reference, fused = make_networks(probability, bias, dtype)
    if probability:
        reference.model[0].lora_dropout["default"].forward = lambda x: (
            x * sample_mask(x.shape, probability) / (1 - probability)
        )
    actual, expected = compute_results(fused, dtype), compute_results(reference, dtype)
    assert type(fused.model[0]) is not type(reference.model[0]) and len(actual) == 4
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert actual_tensor.dtype == expected_tensor.dtype
        assert (actual_tensor - expected_tensor).norm() < tolerance * expected_tensor.norm()


def test_nothing_drops_in_evaluation_and_the_adapter_can_be_turned_off():
    reference, fused = (network.eval() for network in make_networks(0.5))
    torch.testing.assert_close(compute_results(fused), compute_results(reference))
    with fused.disable_adapter():
        torch.testing.assert_close(fused(torch.ones(1, 12)), reference.model[0].base_layer(torch.ones(1, 12)))


def test_a_layer_with_a_custom_forward_is_not_fused():
    class DoublingLinear(torch.nn.Linear):
        def forward(self, inputs):
            return 2 * super().forward(inputs)

    reference, fused = make_networks(0, layer=DoublingLinear)
    torch.testing.assert_close(compute_results(fused), compute_results(reference))


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_checkpointing_samples_the_same_mask(is_reentrant):
    (_, fused), (_, checkpointed) = make_networks(0.2), make_networks(0.2)
    checkpointed.forward = partial(checkpoint, checkpointed.forward, use_reentrant=is_reentrant)
    torch.testing.assert_close(compute_results(checkpointed), compute_results(fused))


def test_a_float32_layer_matches_under_autocast():
    expected, actual = (compute_results(network, torch.bfloat16) for network in make_networks(0))
    torch.testing.assert_close(actual, expected)
