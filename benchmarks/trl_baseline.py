"""The baseline: TRL's SFTTrainer and collator with PEFT, each method's loss implemented directly, and `generate`."""

import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any, cast

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from datasets import Dataset, Image
from evaluation import generate_baseline_answers
from peft import LoraConfig
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor, TrainerCallback
from trl import SFTConfig, SFTTrainer

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.runtime.memory import get_peak_memory_gb


class BaselineTrainer(SFTTrainer):
    """Rows alternate between forget and retain, except under GA."""

    loss_is_scaled_for_ga: Any = False
    method: str
    end_token: int
    token_count = 0

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        self.token_count += int(inputs["attention_mask"].sum())
        labels = inputs.pop("labels")[:, 1:]
        is_end_token = labels == self.end_token
        loss_mask = (labels != -100) & (
            is_end_token.cumsum(1) - is_end_token.long() == 0
        )  # Not the newline after the end token.

        def compute_log_probs(rows: slice) -> tuple[Tensor, ...]:
            logits = model(**{name: value[rows] for name, value in inputs.items()}, use_cache=False).logits
            return logits[:, :-1][loss_mask[rows]].float().log_softmax(-1).split(loss_mask[rows].sum(1).tolist())

        current = compute_log_probs(slice(None))
        losses = torch.stack(
            [
                torch.nn.functional.nll_loss(log_probs, labels[row, loss_mask[row]])
                for row, log_probs in enumerate(current)
            ]
        )
        if self.method == "ga":
            return -losses.mean()
        if self.method != "kl":
            return losses[1::2].mean() + losses[::2].mean() * (1 if self.method == "po" else -1)
        with torch.no_grad(), model.disable_adapter():
            original = compute_log_probs(slice(1, None, 2))
        divergences = [(p.exp() * (p - q)).sum(-1).mean() for p, q in zip(original, current[1::2], strict=True)]
        return torch.stack(divergences).mean() - losses[::2].mean()


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.step_ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.step_ends.append(time.perf_counter())


def main(directory: Path, rows_per_forward: int) -> None:
    workload = json.loads((directory / "workload.json").read_text())
    recipe, timer = workload["recipe"], StepTimer()
    train, lora = recipe["train"], recipe["lora"]
    set_up_hardware(Recipe(**recipe))  # The same threads and allocator settings as the engine.
    processor = AutoProcessor.from_pretrained(recipe["model"])
    processor.image_processor.do_image_splitting = False
    model = AutoModelForImageTextToText.from_pretrained(
        recipe["model"], dtype=workload["dtype"], attn_implementation=recipe["attention"], device_map=workload["device"]
    )
    rows = [
        {
            "image": row["image"],
            "prompt": [{"role": "user", "content": row["question"]}],
            "completion": [{"role": "assistant", "content": row["answer"]}],
        }
        for row in workload["rows"]
    ]
    questions = [Question(ImageSource(Path(image)), text, limit) for image, text, limit in workload["questions"]]
    generate_baseline_answers(model, processor, questions, recipe["eval"]["batch_size"])
    rows_per_step = math.ceil(len(rows) / workload["steps"])
    rows_per_forward = min(rows_per_forward, rows_per_step)
    started = time.perf_counter()
    trainer = BaselineTrainer(
        model=model,
        processing_class=processor,
        train_dataset=Dataset.from_list(rows).cast_column("image", Image()),
        callbacks=[timer],
        peft_config=LoraConfig(
            r=lora["rank"],
            lora_alpha=lora["alpha"],
            lora_dropout=lora["dropout"],
            target_modules=workload["targets"],
        ),
        args=SFTConfig(
            output_dir=str(directory / "baseline"),
            use_cpu=workload["device"] == "cpu",
            bf16=workload["dtype"] == "bfloat16",
            learning_rate=train["learning_rate"],
            lr_scheduler_type=train["scheduler"],
            warmup_steps=train["warmup"],
            weight_decay=train["weight_decay"],
            num_train_epochs=1,  # The rows hold every epoch, in order.
            train_sampling_strategy="sequential",
            per_device_train_batch_size=rows_per_forward,
            gradient_accumulation_steps=rows_per_step // rows_per_forward,
            activation_checkpointing=False,
            pad_to_multiple_of=None,  # TRL's default pads to 128 tokens, which would slow the baseline down.
            max_length=None,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        ),
    )
    trainer.method, trainer.end_token = recipe["method"], processor.tokenizer.eos_token_id
    trainer.train()
    trainer.save_model()
    measurements = {
        "seconds": time.perf_counter() - started,
        "step_ends": timer.step_ends,
        "first_loss": trainer.state.log_history[0]["loss"],
        "tokens_per_step": trainer.token_count / workload["steps"],
        "memory": get_peak_memory_gb(),
    }
    if questions:
        generate_baseline_answers(
            cast(Any, trainer.model).merge_and_unload().eval(), processor, questions, recipe["eval"]["batch_size"]
        )
    (directory / "trl_baseline.json").write_text(json.dumps(measurements))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
