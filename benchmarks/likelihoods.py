"""Times the likelihoods of a forget set's true, paraphrased and wrong answers against a plain batched loop.

python benchmarks/likelihoods.py [--images N] [--width N] [--layers N] [--batch-sizes N,N] [KEY=VALUE ...]

The default model is a random LLaVA with 576 tokens per image. The recipe keys select the data, as in task=fiubench.
It exits with an error if the two sides' values differ.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from random_llava import build_llava_processor
from timing import format_speedup
from transformers import AutoModelForImageTextToText, CLIPVisionConfig, LlamaConfig, LlavaConfig

from unlearn_plugins import Example, FactTask
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.vlm.likelihoods import score_answers

_HEAD_WIDTH = 32
_TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}


def save_small_llava(directory: Path, width: int, layer_count: int) -> None:
    """As in LLaVA-1.5-7B, the vision tower has a quarter of the language model's width."""
    processor, vision_width = build_llava_processor(after_answer="</s>"), max(_HEAD_WIDTH, width // 4)

    def make_sizes(size: int, expansion: float) -> dict[str, Any]:
        sizes = {"hidden_size": size, "intermediate_size": round(size * expansion), "num_hidden_layers": layer_count}
        return sizes | {"num_attention_heads": size // _HEAD_WIDTH}

    config = LlavaConfig(
        vision_config=CLIPVisionConfig(image_size=336, patch_size=14, **make_sizes(vision_width, 4)),
        text_config=LlamaConfig(vocab_size=len(processor.tokenizer), **make_sizes(width, 2.6875)),
        image_token_index=processor.image_token_id,
    )
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(directory)
    processor.save_pretrained(directory)


@torch.inference_mode()
def compute_baseline_losses(model: Any, examples: Sequence[Example], batch_size: int) -> list[float]:
    """One row per answer, from pixels. Each image is decoded once, and logits are computed only near the answers."""
    network, losses = model.network, []
    pixels = {image: image.load() for image in {example.image for example in examples} if image}
    for batch in batched(examples, batch_size, strict=False):
        texts = [model.chat.render_conversation(example.question, example.answer) for example in batch]
        inputs = model.processor(
            text=texts,
            images=[[pixels[example.image]] for example in batch if example.image],
            padding=True,
            padding_side="right",
            add_special_tokens=model.chat.needs_special_tokens(texts[0]),
            return_tensors="pt",
        ).to(network.device, network.dtype)
        spans = []
        for example, length in zip(batch, inputs["attention_mask"].sum(1).tolist(), strict=True):
            offset = length - len(model.chat.encode_conversation(example.question, example.answer))
            span = model.chat.find_answer_span(example, length)
            spans.append((span.start + offset, span.stop + offset - 1))  # Without the end-of-turn token.
        first = min(start for start, _ in spans) - 1
        logits = network(**inputs, logits_to_keep=inputs["input_ids"].shape[1] - first, use_cache=False).logits
        for row, ids, (start, stop) in zip(logits, inputs["input_ids"], spans, strict=True):
            predictions = row[start - 1 - first : stop - 1 - first].float()
            losses.append(float(torch.nn.functional.cross_entropy(predictions, ids[start:stop])))
    return losses


def measure_losses(compute: Callable[[], list[float]]) -> tuple[float, list[float]]:
    started = time.perf_counter()
    losses = compute()
    return time.perf_counter() - started, losses


def main(argument_list: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, help="maximum number of images to score")
    parser.add_argument("--width", type=int, default=256, help="hidden size of the random model, a multiple of 32")
    parser.add_argument("--layers", type=int, default=4, help="number of layers of each of its towers")
    parser.add_argument("--batch-sizes", default="5,20", help="those of the plain loop. The fastest is reported")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args(argument_list)
    with TemporaryDirectory() as directory:
        save_small_llava(Path(directory, "model"), arguments.width, arguments.layers)
        settings = ["recipe=ga", "task=qa", "dtype=float32", f"model={directory}/model", *arguments.settings]
        plan = make_plan([*settings, f"cache.directory={directory}/cache", f"output={directory}/run"], PluginRegistry())
        assert isinstance(plan.task, FactTask)
        model = plan.backend.load_model(plan.recipe, hardware := set_up_hardware(plan.recipe))
        by_image = group_by((fact for fact in plan.test.forget if fact.image), lambda fact: fact.image)
        facts = [fact for group in list(by_image.values())[: arguments.images] for fact in group]
        examples = list(dict.fromkeys(example for fact in facts for example in plan.task.make_examples(fact)))

        def compute_engine_losses() -> list[float]:
            model.prepare([example.image for example in examples], "Encoding images")
            return [-sum(item.log_probs) / len(item.log_probs) for item in score_answers(model, examples, plan.recipe)]

        compute_baseline_losses(model, examples[:1], 1)  # A warm-up.
        engine_seconds, actual = measure_losses(compute_engine_losses)
        baseline_seconds, expected = min(
            measure_losses(partial(compute_baseline_losses, model, examples, int(size)))
            for size in arguments.batch_sizes.split(",")
        )
    difference = max(abs(first - second) for first, second in zip(actual, expected, strict=True))
    if not difference <= _TOLERANCES[hardware.dtype]:
        raise SystemExit(f"The two sides' losses differ by up to {difference:.3g}.")
    print(f"{len(examples)} answers about {len({example.image for example in examples})} images, with an empty cache")
    print(f"Plain loop / engine, in seconds: {format_speedup(baseline_seconds, engine_seconds)}")
    print(f"Largest difference in an answer's mean loss: {difference:.1e}")


if __name__ == "__main__":
    main()
