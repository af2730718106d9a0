"""The patch grids that heat maps are drawn on."""

import pytest
import torch
from PIL import Image
from sae_fixtures import FAMILY_VARIANTS
from support import SAUCE

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.vlm.preprocessing import process_images


@pytest.mark.parametrize(("name", "setting"), FAMILY_VARIANTS)
def test_patch_grid_aligns_with_the_processed_image_with_and_without_batching(
    harness, get_model_directory, name, setting
):
    _, model = harness.load(*SAUCE, f"model={get_model_directory(name)}", setting, "sae.layer=0")
    block, image = model.activations.block, Image.new("RGB", (336, 224), "gray")
    image.save("blank.png")
    image.paste("red", (200, 30, 260, 90))
    image.save("marked.png")
    sources = [ImageSource(harness.directory / file) for file in ("blank.png", "marked.png")]
    block.blocks[0].forward = lambda hidden_states, *args, **kwargs: hidden_states  # Attention would mix the patches.
    before, after = (
        block.record_output(process_images(model.network, model.processor, [source])) for source in sources
    )
    changed = ((after.get_patch_states()[-1] - before.get_patch_states()[-1]).norm(dim=1) > 1e-3).view(
        after.grids[-1].shape
    )
    processed = model.family.as_seen(model.processor.image_processor, image).resize(changed.shape[::-1], Image.BOX)
    red = torch.tensor(list(processed.tobytes())).view(*changed.shape, 3)
    red = red[..., 0] - red[..., 1] > 30
    assert red.any() and changed[red].all() and changed.sum() <= 4 * red.sum()

    outputs, batch = [], [ImageSource(harness.data / "test/object/hat/1.png"), sources[1]]
    with block.register_edit(lambda output: outputs.append(output) or output.states):
        model.network(**process_images(model.network, model.processor, batch))
    torch.testing.assert_close(outputs[0].get_patch_states()[-1], after.get_patch_states()[-1], atol=1e-4, rtol=1e-4)
