"""The recorder of cross-attention maps."""

import torch
from diffusion_support import compute_reference_attention

from unlearn_plugins import recording_attention


def test_recorded_maps_match_the_attention_processor(harness, get_diffusion_overrides):
    unet = harness.load(*get_diffusion_overrides("esd"))[1].network.unet
    inputs = torch.randn(2, 4, 8, 8), torch.tensor([5, 700]), torch.randn(2, 16, 64)
    with recording_attention(unet) as maps:
        unet(*inputs)
    torch.testing.assert_close(
        [attention.flatten(0, 1) for attention in maps], compute_reference_attention(unet, *inputs)
    )
    assert len(maps) == 4
