"""The erasure methods on Stable Diffusion 1.4's U-Net architecture, with random weights."""

from types import SimpleNamespace

import pytest
import torch
from random_sd14 import build_random_sd14, build_sd14_unet
from safetensors.torch import load_file

from unlearn_plugins import Erasure
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.diffusion.groups import GROUPS
from unlearn_plugins.diffusion.model import DiffusionModel
from unlearn_plugins.engine.fitting import fit_artifact
from unlearn_plugins.engine.session import Session
from unlearn_plugins.runtime.distributed import Ranks

pytestmark = pytest.mark.slow

BLOCK_WIDTHS = [320] * 5 + [640] * 5 + [1280] * 6  # Of its sixteen transformer blocks.
KV_SIZE = sum(2 * 768 * width for width in BLOCK_WIDTHS)
XATTN_SIZE = KV_SIZE + sum(2 * width**2 + width for width in BLOCK_WIDTHS)
TIME_SIZE, OUTPUT_SIZE, FULL_SIZE = 1280 * (320 + 1 + 1280 + 1), 2 * 320 + 4 * (9 * 320 + 1), 859_520_964
# Inputs plus outputs of: proj_in and proj_out, attn1, attn2, and the gated feed-forward layers.
RANK_ONE_SIZE = sum(4 * width + 8 * width + (6 * width + 2 * 768) + (9 + 5) * width for width in BLOCK_WIDTHS)


class ParametersSelected(Exception):
    pass


@pytest.mark.parametrize(
    ("name", "options", "tensor_count", "parameter_count"),
    [
        ("esd", {}, 80, XATTN_SIZE),
        ("esd", {"weights": "noxattn"}, 686 - 80 - 8, FULL_SIZE - XATTN_SIZE - TIME_SIZE - OUTPUT_SIZE),
        *((name, {}, 32, KV_SIZE) for name in ("ca", "mace")),
        *((name, {}, 686, FULL_SIZE) for name in ("salun", "erasediff", "sa")),
        ("spm", {}, 2 * 12 * 16, RANK_ONE_SIZE),
        ("receler", {}, 4 * 16, sum(2 * 128 * width + 128 + width for width in BLOCK_WIDTHS)),
    ],
)
def test_each_method_selects_the_specified_parameters(name, options, tensor_count, parameter_count):
    def check_selection(weights):
        assert (len(weights), sum(weight.numel() for weight in weights.values())) == (tensor_count, parameter_count)
        raise ParametersSelected

    method_type, pipeline = (
        PluginRegistry().get_method(name),
        SimpleNamespace(unet=build_sd14_unet(), encode_prompt=None),
    )
    method = method_type(method_type.options_type(**options))
    work = SimpleNamespace(unet=pipeline.unet, forget=[], minimise=lambda _, weights, **__: check_selection(weights))
    work.trainable = lambda group: check_selection(Erasure.trainable(work, group))
    method.attach(pipeline, method.settings(work))
    with pytest.raises(ParametersSelected):
        method.erase(work)


def test_esd_and_uce_take_a_real_step(harness, get_diffusion_overrides):
    pipeline = build_random_sd14(latent_side=8)
    for name, group, settings in (("esd", "xattn", ["options.steps=1", "options.sampling_steps=1"]), ("uce", "kv", [])):
        plan = harness.plan(*get_diffusion_overrides(name), *settings, f"output={name}")
        plan.directory.path.mkdir()
        model = DiffusionModel(pipeline, plan.recipe.diffusion, "float32", "random", None, None, Ranks())
        fit_artifact(Session.open(plan, PluginRegistry()), model)
        edited, original = load_file(plan.directory.artifact / "unet.safetensors"), pipeline.unet.state_dict()
        assert set(edited) == set(filter(GROUPS[group], original))
        assert all(torch.isfinite(tensor).all() and not tensor.equal(original[key]) for key, tensor in edited.items())
