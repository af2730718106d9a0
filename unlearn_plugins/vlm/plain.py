"""The plain path, for a model with no family: one row per example, built from pixels by the model's processor."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from transformers import LogitsProcessor, LogitsProcessorList

from unlearn_plugins.datasets.images import ImageSource, deduplicate_images, iterate_with_progress
from unlearn_plugins.datasets.questions import Example, Question, Reply
from unlearn_plugins.vlm.batch import Batch
from unlearn_plugins.vlm.preprocessing import Row, process_rows
from unlearn_plugins.vlm.protocols import ChatModel
from unlearn_plugins.vlm.sampling import TokenSampler


def build_plain_batch(model: ChatModel, examples: Sequence[Example], cutoff: int) -> Batch:
    chat = model.chat
    texts = [
        chat.render_conversation(example.question, example.answer, has_image=bool(example.image))
        for example in examples
    ]
    inputs = _build_inputs(model, list(zip((example.image for example in examples), texts, strict=True)), "right")
    rows, scored_columns = inputs["input_ids"].tolist(), []
    for example, row, length in zip(examples, rows, inputs["attention_mask"].sum(1).tolist(), strict=True):
        unexpanded_ids = chat.encode_conversation(example.question, example.answer, has_image=bool(example.image))
        span = chat.find_answer_span(example, cutoff)
        offset, text_tokens = length - len(unexpanded_ids), set(unexpanded_ids) - {chat.placeholder_id}
        columns = range(1 if example.score_prompt else span.start + offset, span.stop + offset)
        scored_columns.append([column for column in columns if row[column] in text_tokens])
    width = len(rows[0])
    targets = torch.tensor([row * width + column for row, columns in enumerate(scored_columns) for column in columns])
    inputs.pop("labels", None)
    return Batch(dict(inputs), targets - 1, inputs["input_ids"].flatten()[targets], list(map(len, scored_columns)))


@torch.inference_mode()
def generate_plain(
    model: ChatModel,
    questions: Sequence[Question],
    on_finished: Callable[[int], object],
    logits_processor: Iterable[LogitsProcessor] = (),
) -> list[Reply]:
    """Return the replies from Transformers' `generate`. `TokenSampler` replaces its sampling, which has one seed."""
    chat = model.chat
    replies: dict[Question, Reply] = {}
    for max_tokens in {question.max_tokens for question in questions}:
        batch = [question for question in questions if question.max_tokens == max_tokens]
        inputs = _build_inputs(model, [(question.image, chat.render_prompt(question)) for question in batch], "left")
        output = model.network.generate(
            **inputs,
            max_new_tokens=max_tokens,
            eos_token_id=sorted(chat.end_tokens),
            pad_token_id=chat.padding_id,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            logits_processor=LogitsProcessorList([TokenSampler(batch), *logits_processor]),
        )
        generated_ids = output[:, inputs["input_ids"].shape[1] :].tolist()
        replies |= {question: chat.decode_reply(ids) for question, ids in zip(batch, generated_ids, strict=True)}
        on_finished(len(batch))
    return [replies[question] for question in questions]


def validate_images(model: ChatModel, images: Iterable[ImageSource]) -> None:
    """Raise for a damaged image, or one that the processor rejects. One image of each size is processed."""
    prompt, accepted_sizes = model.chat.render_conversation("?"), set()
    for image in iterate_with_progress(deduplicate_images(images), "Decoding images"):
        if (size := image.load().size) not in accepted_sizes:
            _build_inputs(model, [(image, prompt)], "right")
            accepted_sizes.add(size)


def _build_inputs(model: ChatModel, rows: Sequence[Row], padding_side: str) -> Any:
    settings = {"add_special_tokens": model.chat.needs_special_tokens(rows[0][1]), "padding_side": padding_side}
    return process_rows(model.network, model.processor, rows, **settings)
