import shutil
from itertools import islice

import pytest
import torch
from support import SAUCE

from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.vlm.sae.buffer import ActivationBuffer
from unlearn_plugins.vlm.sae.corpus import open_corpus


def make_buffer(harness, *settings):
    plan, model = harness.load(*SAUCE, *settings)
    corpus = open_corpus(plan.recipe, plan.recipe.sae.data)
    return ActivationBuffer(corpus, model.activations, plan.recipe.sae, Ranks(), 0), model, corpus


def test_an_epoch_yields_every_patch_once(harness):
    buffer, model, corpus = make_buffer(harness, "sae.buffer_images=5")
    actual = torch.cat(list(islice(buffer, 15 * 256 // 64)))
    expected = torch.cat([model.activations[corpus[index]].get_patch_states()[0] for index in range(15)])
    assert sorted(actual.tolist()) == sorted(expected.tolist()) != actual.tolist()


@pytest.mark.parametrize(("patch_count", "image_count"), [(1024, 4), (1, 64)])
def test_buffer_reads_only_the_images_that_one_batch_needs(harness, monkeypatch, patch_count, image_count):
    buffer, model, _ = make_buffer(harness, f"sae.patches_per_image={patch_count}")
    encoded_images, encode = [], model.activations.compute_output
    monkeypatch.setattr(
        model.activations, "compute_output", lambda image: encoded_images.append(image) or encode(image)
    )
    assert next(iter(buffer)).shape == (64, 16)
    assert len(encoded_images) == image_count


def test_truncated_image_is_skipped_and_logged(harness, capsys):
    images = shutil.copytree(harness.data / "train", harness.directory / "images")
    (images / "truncated.png").write_bytes((images / "color/red/0.png").read_bytes()[:200])
    assert harness.cli(*SAUCE, "sae.data=images") == 0
    assert f"skips an image. Cannot read the image {images / 'truncated.png'}" in capsys.readouterr().err
