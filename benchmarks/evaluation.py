"""Times the evaluation's questions against plain Transformers, and compares the answers.

python benchmarks/evaluation.py [KEY=VALUE ...]
"""

import operator
import sys
import time
from collections.abc import Callable, Sequence
from itertools import batched
from tempfile import TemporaryDirectory
from typing import Any

import torch

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.tasks.concept_vqa.probes import make_probes
from unlearn_plugins.vlm.loading import load_model


@torch.inference_mode()
def generate_baseline_answers(
    network: Any, processor: Any, questions: Sequence[Question], batch_size: int
) -> list[str]:
    """Questions with the same token limit share a batch, so that short answers do not wait for long ones."""
    answers: dict[Question, str] = {}
    for limit in sorted({question.max_tokens for question in questions}):
        group = [question for question in questions if question.max_tokens == limit]
        for batch in batched(group, batch_size, strict=False):
            parts = [[{"type": "image"}, {"type": "text", "text": question.text}] for question in batch]
            chats = [[{"role": "user", "content": content}] for content in parts]
            inputs = processor(
                text=processor.apply_chat_template(chats, add_generation_prompt=True),
                images=[[question.image.load()] for question in batch if question.image],
                padding=True,
                padding_side="left",
                return_tensors="pt",
            ).to(network.device, network.dtype)
            output = network.generate(**inputs, max_new_tokens=limit, do_sample=False)
            texts = processor.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            answers |= {question: text.strip() for question, text in zip(batch, texts, strict=True)}
    return [answers[question] for question in questions]


def main(settings: list[str]) -> None:
    with TemporaryDirectory() as cache:
        registry = PluginRegistry()
        plan = make_plan(["recipe=po", "dtype=float32", *settings, f"cache.directory={cache}"], registry)
        model = load_model(plan.recipe, set_up_hardware(plan.recipe), registry.get_model_families())
        probes, batch_size = make_probes(plan.test, plan.recipe.eval), plan.recipe.eval.batch_size
        questions = [Question(probe.image, probe.question, probe.max_tokens) for probe in probes]
        edited_model = model.edited(model.network, None)  # As after LoRA: features are cached, and answers never are.
        generators: dict[str, Callable[[], list[str]]] = {
            "One question at a time": lambda: generate_baseline_answers(model.network, model.processor, questions, 1),
            "Batched": lambda: generate_baseline_answers(model.network, model.processor, questions, batch_size),
            "Engine, empty cache": lambda: [reply.text for reply in edited_model.generate(questions, batch_size)],
            "Engine, images cached": lambda: [reply.text for reply in edited_model.generate(questions, batch_size)],
        }
        generate_baseline_answers(model.network, model.processor, [Question(plan.test.forget[0], "Warm up.", 2)], 1)
        seconds, answers = {}, {}
        for name, generate in generators.items():
            started = time.perf_counter()
            answers[name] = generate()
            seconds[name] = time.perf_counter() - started

    (unbatched_seconds, batched_seconds, cold_seconds, warm_seconds), expected = (
        seconds.values(),
        answers["One question at a time"],
    )
    print(f"{len(questions)} questions about {len({probe.image.digest for probe in probes})} images\n")
    print("| | Seconds | Against one at a time | Against batched | Same answers |\n|---|---|---|---|---|")

    def print_row(name: str, duration: float, match_count: int | str) -> None:
        speedups = f"{unbatched_seconds / duration:.1f}x | {batched_seconds / duration:.1f}x"
        print(f"| {name} | {duration:.1f} | {speedups} | {match_count} |")

    for name, duration in seconds.items():
        print_row(name, duration, sum(map(operator.eq, answers[name], expected, strict=True)))
    print_row("Engine, the mean of a first run's two", (cold_seconds + warm_seconds) / 2, "")


if __name__ == "__main__":
    main(sys.argv[1:])
