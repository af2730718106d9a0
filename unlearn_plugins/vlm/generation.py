"""Decoding that prefills each image once for all its questions, and drops finished rows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, DynamicLayer

from unlearn_plugins.datasets.questions import Question, Reply
from unlearn_plugins.vlm.protocols import ChatModel
from unlearn_plugins.vlm.sampling import TokenSampler

_PREALLOCATED_POSITIONS = 32


class _PreallocatedCacheLayer(DynamicLayer):
    """A KV cache layer that grows in blocks. `DynamicLayer` copies all keys and values for every new token."""

    length = 0

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start, self.length = self.length, self.length + key_states.shape[2]
        self.keys = self._append_states(self.keys, key_states, start)
        self.values = self._append_states(self.values, value_states, start)
        self.is_initialized = True
        return self.keys[:, :, : self.length], self.values[:, :, : self.length]

    def get_seq_length(self) -> int:
        return self.length

    def _append_states(self, buffer: Tensor | None, states: Tensor, start: int) -> Tensor:
        if buffer is None:  # No preallocation yet: a cross-attention layer writes once, then reads the entire buffer.
            return states
        if buffer.shape[2] < self.length:
            resized = states.new_empty(*states.shape[:2], self.length + _PREALLOCATED_POSITIONS, states.shape[3])
            resized[:, :, :start] = buffer[:, :, :start]
            buffer = resized
        buffer[:, :, start : self.length] = states
        return buffer


class _Decoder:
    """A batch of growing sequences. Padding is masked and takes no position ID, so the rows are independent."""

    def __init__(self, model: ChatModel, row_count: int, layouts: list[Tensor]) -> None:
        self._model, self._layouts = model, layouts
        self._cache = Cache(layer_class_to_replicate=_PreallocatedCacheLayer)
        self._mask = torch.zeros(row_count, 0, dtype=torch.long, device=model.network.device)

    def compute_next_logits(self, tokens: list[list[int]], **inputs: Any) -> Tensor:
        """Append `tokens` to the rows, and return each row's logits for its next token."""
        rows = [torch.tensor(row) for row in tokens]
        ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left").to(self._mask.device)
        self._mask = torch.cat([self._mask, (ids >= 0).long()], dim=1)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        logits = self._model.network(
            input_ids=ids.masked_fill(ids < 0, self._model.chat.padding_id),
            attention_mask=self._mask,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
            **self._model.features.build_position_inputs(positions, self._model.chat, self._layouts),
            **inputs,
        ).logits
        return logits[:, -1]

    def select_rows(self, rows: list[int]) -> None:
        indices = torch.tensor(rows, device=self._mask.device)
        self._cache.batch_select_indices(indices)
        self._mask = self._mask[indices]
        self._layouts = [self._layouts[row] for row in rows] if self._layouts else []


def _prefill_images(model: ChatModel, questions: Sequence[Question]) -> tuple[_Decoder, list[list[int]]]:
    """Return a decoder with one row per question, and each prompt's tokens that it has not consumed yet."""
    chat, digests = model.chat, [question.image.digest for question in questions if question.image]
    prompts = [chat.encode_prompt(question) for question in questions]
    if not digests:
        return _Decoder(model, len(questions), []), prompts
    sources = {question.image.digest: question.image for question in questions if question.image}
    images = {digest: model.features[source] for digest, source in sources.items()}
    parts = [chat.expand_image(images[digest].tokens, prompt) for digest, prompt in zip(digests, prompts, strict=True)]
    prefixes = {digest: prefix for digest, (prefix, _) in zip(digests, parts, strict=True)}

    decoder = _Decoder(model, len(images), [image.layout for image in images.values()])
    inputs = model.features.build_image_inputs(sources.values(), list(images.values()), model.network.device)
    decoder.compute_next_logits(list(prefixes.values()), **inputs)
    row_indices = {digest: index for index, digest in enumerate(images)}
    decoder.select_rows([row_indices[digest] for digest in digests])
    return decoder, [suffix for _, suffix in parts]


@torch.inference_mode()
def generate_fast(model: ChatModel, questions: Sequence[Question], on_finished: Callable[[int], object]) -> list[Reply]:
    """Return the replies. Either all `questions` have an image, or none has."""
    decoder, pending = _prefill_images(model, questions)
    outputs: list[list[int]] = [[] for _ in questions]
    active_indices, sampler = list(range(len(questions))), TokenSampler(questions)
    while active_indices:
        scores = sampler.add_noise(decoder.compute_next_logits(pending), active_indices)
        tokens = scores.max(-1).indices.tolist()  # On a CPU, `argmax` is five times slower.
        for index, token in zip(active_indices, tokens, strict=True):
            outputs[index].append(token)
        unfinished_rows = [
            row
            for row, index in enumerate(active_indices)
            if outputs[index][-1] not in model.chat.end_tokens and len(outputs[index]) < questions[index].max_tokens
        ]
        if 0 < len(unfinished_rows) < len(active_indices):
            decoder.select_rows(unfinished_rows)
        on_finished(len(active_indices) - len(unfinished_rows))
        active_indices = [active_indices[row] for row in unfinished_rows]
        pending = [outputs[index][-1:] for index in active_indices]
    return [model.chat.decode_reply(ids) for ids in outputs]
