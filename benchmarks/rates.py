"""Compares the FLOP rate of rate hot path with that of one large matmul.

python benchmarks/rates.py [KEY=VALUE ...]
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory

import torch
from timing import measure_seconds
from torch.utils.flop_counter import FlopCounterMode

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.questions import Question, make_templated_examples
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.vlm.adapter import add_adapter
from unlearn_plugins.vlm.loading import load_model

MATRIX_SIDE = 2048
# The matmuls that FlopCounterMode lacks. Each formula receives the operands' shapes.
FLOP_FORMULAS: dict[object, Callable[..., int]] = {
    torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left.numel() * right[1]
}
if torch.backends.mkldnn.is_available():
    FLOP_FORMULAS[torch.ops.mkldnn._linear_pointwise] = lambda inputs, weight, *_, **__: 2 * inputs.numel() * weight[0]


def measure_gflops(function: Callable[[], object]) -> float:
    """Return the GFLOP/s of `function`, counting only matmuls."""
    with FlopCounterMode(display=False, custom_mapping=FLOP_FORMULAS) as counter:
        function()
    return counter.get_total_flops() / measure_seconds(function) / 1e9


def main(settings: list[str]) -> None:
    with TemporaryDirectory() as cache:
        plan = make_plan(["recipe=po", *settings, f"cache.directory={cache}"], registry := PluginRegistry())
        model = load_model(plan.recipe, hardware := set_up_hardware(plan.recipe), registry.get_model_families())
        images, dtype = plan.train.forget[:8], model.network.dtype
        model.prepare(images, "Encoding")
        square = torch.randn(MATRIX_SIDE, MATRIX_SIDE, dtype=dtype, device=hardware.local_device)
        rates = {"One matmul": measure_gflops(partial(torch.mm, square, square))}
        rates["Encoding an image"] = measure_gflops(lambda: replace(model, cache=None).features[images[0]])
        questions = [Question(image, f"Describe it in {words}00 words.", 16) for image in images for words in range(4)]
        rates["Answering 32 questions"] = measure_gflops(
            partial(model.edited(model.network, None).generate, questions, 8)
        )

        examples = [example for group in make_templated_examples(images[:4], plan.train, 0) for example in group]
        add_adapter(model, plan.recipe.lora).train()

        def run_step() -> None:
            with torch.autocast(hardware.device, dtype, enabled=dtype != torch.float32):
                scores = model.score({"forget": examples}, plan.recipe)["forget"]
            scores.cross_entropy.mean().backward()

        rates["Forward and backward, 16 examples"] = measure_gflops(run_step)
    print(f"| In {hardware.dtype} | GFLOP/s | Of one matmul's |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.0f} | {rate / rates['One matmul']:.0%} |")


if __name__ == "__main__":
    main(sys.argv[1:])
