import pytest
import torch

from unlearn_plugins import UnlearnError, copy_with_shared_weights, edit_weights

NAME = "model.text_model.layers.1.mlp.up_proj.weight"


def test_an_edit_does_not_write_to_shared_memory(harness):
    network = harness.load()[1].network
    original = network.get_parameter(NAME).detach().clone()
    edited = edit_weights(copy_with_shared_weights(network), {NAME: lambda weight: weight.mul_(2)})
    assert edited.get_parameter(NAME).equal(2 * original) and network.get_parameter(NAME).equal(original)
    with pytest.raises(UnlearnError, match=r"edits model\.missing\.weight"):
        edit_weights(network, {"model.missing.weight": torch.zeros_like})


def test_an_update_below_the_bfloat16_resolution_is_kept_on_average(harness):
    network = edit_weights(harness.load()[1].network, {NAME: lambda weight: 0 * weight + 1 + 2**-10}, torch.bfloat16)
    assert {parameter.dtype for parameter in network.parameters()} == {torch.bfloat16}
    assert network.get_parameter(NAME).float().mean().item() - 1 == pytest.approx(2**-10, rel=0.15)


@pytest.mark.slow
def test_only_the_edited_layer_of_a_4bit_model_is_dequantized(harness):
    expected = harness.load()[1].network.get_parameter(NAME)
    network = harness.load("load_in_4bit=true")[1].network
    edited = edit_weights(copy_with_shared_weights(network), {NAME: torch.neg})
    assert (edited.get_parameter(NAME) + expected).norm() < 0.15 * expected.norm()
    assert edited.get_parameter(NAME.replace("up_proj", "down_proj")).dtype == torch.uint8
    exported = edit_weights(network, {NAME: torch.neg}, torch.float32)
    assert exported.get_parameter(NAME).equal(edited.get_parameter(NAME))
    assert {parameter.dtype for parameter in exported.parameters()} == {torch.float32}
