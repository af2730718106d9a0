"""Encodes questions and answers with the model's chat template, without running the image processor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, cycle
from typing import Any

from unlearn_plugins.datasets.questions import Example, History, Question, Reply
from unlearn_plugins.utils.errors import UnlearnError

_ZERO_WIDTH_SPACE = "\u200b"
_ANSWER_MARKER = "ANSWER-MARKER"
_THINK_START, _THINK_END = "<think>", "</think>"


@dataclass(frozen=True)
class TokenSequence:
    ids: list[int]
    scored_indices: list[int]
    """The indices in `ids` of the tokens that are labels."""


class Chat:
    def __init__(self, processor: Any, end_tokens: set[int]) -> None:
        self.end_tokens = end_tokens
        self.padding_id = min(end_tokens)  # Padding is always masked, so any non-image token is valid.
        self._processor = processor
        self._tokenizer = processor.tokenizer
        self.placeholder_id = self._tokenizer.convert_tokens_to_ids(str(getattr(processor, "image_token", "")))
        added_tokens = (token.content for token in self._tokenizer.added_tokens_decoder.values())
        self._control_pattern = re.compile("|".join(re.escape(token) for token in added_tokens if token.strip()))
        # The processor warns about a variable that its template does not use.
        self._variables = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
        self.render_conversation = lru_cache(maxsize=4096)(self._render_conversation)
        self._encode = lru_cache(maxsize=4096)(self._encode_uncached)

    @property
    def image_start(self) -> int:
        """The number of tokens before the image."""
        return self.encode_conversation("?").index(self.placeholder_id)

    def encode_conversation(self, question: str, answer: str | None = None, *, has_image: bool = True) -> list[int]:
        """Return the token IDs of a conversation, with any image as a single placeholder token."""
        return self._encode(self.render_conversation(question, answer, has_image=has_image))

    def needs_special_tokens(self, text: str) -> bool:
        """Whether the tokenizer must add its special tokens to `text`. Some templates include the BOS token."""
        return not (self._tokenizer.bos_token and text.startswith(self._tokenizer.bos_token))

    def render_prompt(self, question: Question) -> str:
        """Return the text that generation continues, which ends with any `question.start`."""
        has_image, answer = question.image is not None, question.start or None
        text = self.render_conversation(question.text, answer, has_image=has_image, history=question.history)
        if not question.start:
            return text
        prefill = self._escape_control_tokens(question.start)
        return text[: text.rindex(prefill) + len(prefill)]

    def encode_prompt(self, question: Question) -> list[int]:
        return self._encode(self.render_prompt(question))

    def expand_image(self, image_tokens: list[int], ids: list[int]) -> tuple[list[int], list[int]]:
        """Replace the placeholder in `ids` by `image_tokens`, and split the result after the image."""
        return ids[: self.image_start] + image_tokens, ids[self.image_start + 1 :]

    def is_within_cutoff(self, example: Example, cutoff: int) -> bool:
        """Whether `cutoff` leaves a token for the answer of `example`."""
        return len(self.encode_conversation(example.question, has_image=example.image is not None)) <= cutoff

    def find_answer_span(self, example: Example, cutoff: int) -> range:
        """Return the indices of the answer and its end-of-turn token, with the image as one placeholder token."""
        has_image = example.image is not None
        prompt = self.encode_conversation(example.question, has_image=has_image)
        ids = self.encode_conversation(example.question, example.answer, has_image=has_image)
        if ids[: len(prompt)] != prompt:
            raise UnlearnError("The model's chat template must render a conversation as its prompt plus the answer.")
        if not self.is_within_cutoff(example, cutoff):
            raise UnlearnError(f"train.cutoff={cutoff} leaves no tokens for an answer to {example.question!r}.")
        end = next(index for index in range(len(prompt), len(ids)) if ids[index] in self.end_tokens)
        return range(len(prompt), min(end, cutoff) + 1)

    def encode_example(self, image_tokens: list[int], example: Example, cutoff: int) -> TokenSequence:
        """Encode `example` for teacher forcing. `cutoff` counts text tokens only."""
        span = self.find_answer_span(example, cutoff)
        has_image = example.image is not None
        ids = self.encode_conversation(example.question, example.answer, has_image=has_image)[: span.stop]
        image_span = range(0)
        if has_image:
            prefix, suffix = self.expand_image(image_tokens, ids)
            ids, image_span = prefix + suffix, range(self.image_start, len(prefix))
        if example.score_prompt:
            return TokenSequence(ids, [index for index in range(1, len(ids)) if index not in image_span])
        return TokenSequence(ids, list(range(len(ids) - len(span), len(ids))))

    def decode_reply(self, ids: list[int]) -> Reply:
        """Decode the generated `ids` up to the first end token."""
        end = next((index for index, token in enumerate(ids) if token in self.end_tokens), None)
        return Reply(self._tokenizer.decode(ids[:end], skip_special_tokens=True).strip(), truncated=end is None)

    def _render_conversation(
        self, question: str, answer: str | None = None, *, has_image: bool = True, history: History = ()
    ) -> str:
        messages = (*chain.from_iterable(history), question)
        prompt = self._render_generation_prompt(messages, has_image)
        if answer is None:
            return prompt
        text = self._render_turns(messages, answer, has_image)
        if not text.startswith(prompt) and prompt.startswith(prefix := self._render_answer_prefix(messages, has_image)):
            # Gemma 4 ends a prompt with an empty reasoning block, which it omits from a completed turn.
            text = prompt + text.removeprefix(prefix)
        if self.end_tokens.isdisjoint(self._encode(text)[len(self._encode(prompt)) :]):
            # LLaVA's template ends an answer with a space. Without an end token, a model would not learn to stop.
            return text.rstrip() + self._tokenizer.eos_token
        return text

    def _render_generation_prompt(self, messages: Sequence[str], has_image: bool) -> str:
        """Render the prompt, and close any reasoning block that the template opens despite `enable_thinking=False`."""
        prompt = self._render_turns(messages, None, has_image)
        if not prompt.rstrip().endswith(_THINK_START):
            return prompt
        prefix = self._render_answer_prefix(messages, has_image)
        return prefix if prefix.startswith(prompt) else f"{prompt}\n{_THINK_END}\n\n"

    def _render_answer_prefix(self, messages: Sequence[str], has_image: bool) -> str:
        """Render the text that precedes the answer in a completed conversation."""
        return self._render_turns(messages, _ANSWER_MARKER, has_image).rpartition(_ANSWER_MARKER)[0]

    def _render_turns(self, messages: Sequence[str], answer: str | None, has_image: bool) -> str:
        """`messages` alternate between the user and the assistant, and end with the user's."""
        contents = [[self._make_text_part(text)] for text in (*messages, answer) if text is not None]
        if has_image:
            contents[0].insert(0, {"type": "image"})
        turns = [{"role": role, "content": content} for role, content in zip(cycle(("user", "assistant")), contents)]
        return self._processor.apply_chat_template(turns, add_generation_prompt=answer is None, **self._variables)

    def _encode_uncached(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=self.needs_special_tokens(text))

    def _make_text_part(self, text: str) -> dict[str, str]:
        return {"type": "text", "text": self._escape_control_tokens(text)}

    def _escape_control_tokens(self, text: str) -> str:
        """Insert a zero-width space into any substring, such as `<image>`, that would encode as a control token."""
        return self._control_pattern.sub(lambda match: match[0][0] + _ZERO_WIDTH_SPACE + match[0][1:], text)
