"""Replies from the model under test at an OpenAI-compatible server. None is cached: its weights may change."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image
lazy import openai

from unlearn_plugins.config.schema import Endpoint
from unlearn_plugins.runtime.chat_client import EndpointConnection, Messages
from unlearn_plugins.runtime.chat_completion import describe_error
from unlearn_plugins.utils.errors import UnlearnError

_CONTINUATION_PARAMETERS = {"continue_final_message": True, "add_generation_prompt": False}  # vLLM's extension.
_REASONING_FIELDS = ("reasoning", "reasoning_content")
_PROBE_IMAGE_SIZE = (64, 64)
_SAMPLING_PROBE_COUNT = 4


@dataclass(frozen=True)
class ServerRequest:
    image: Image.Image | None
    text: str
    max_tokens: int
    start: str = ""
    """The beginning of the assistant's message."""
    history: tuple[tuple[str, str], ...] = ()
    """The earlier turns, each a user's message and the assistant's reply."""
    temperature: float = 0
    seed: int = 0

    def build_messages(self) -> Messages:
        image_parts = [{"type": "image_url", "image_url": {"url": _encode_data_url(self.image)}}] if self.image else []
        messages: Messages = []
        for text, reply in (*self.history, (self.text, self.start)):
            content = [*([] if messages else image_parts), {"type": "text", "text": text}]
            messages += [{"role": "user", "content": content}, {"role": "assistant", "content": reply}]
        return messages if self.start else messages[:-1]


@dataclass(frozen=True)
class ServerReply:
    text: str
    is_truncated: bool
    prompt_token_count: int | None


class ModelServer:
    def __init__(self, settings: Endpoint) -> None:
        # A redirect would send the images to a server that the user did not name.
        self._connection = EndpointConnection(settings, "options", follows_redirects=False)
        self._token_limit_name = "max_completion_tokens"
        self.name = self._connection.name

    def validate_connection(self) -> None:
        """Raise unless the server answers a question about a blank image."""
        self.request_replies([_make_probe_request()], lambda request: request, None)

    def detect_prefill_support(self) -> bool:
        """Whether it continues an assistant message. A server may ignore the parameters that ask for that.

        One that obeys them omits the end of that turn and the start of the next, so its prompt has fewer tokens.
        """
        request = replace(_make_probe_request(), start="It is")
        with self._connection.open_client() as client:
            try:
                continued, restarted = (
                    self._request_reply(client, request, parameters).prompt_token_count
                    for parameters in (_CONTINUATION_PARAMETERS, {})
                )
            except openai.BadRequestError, openai.UnprocessableEntityError:
                return False
        return bool(continued and restarted and continued < restarted)

    def detect_sampling_support(self) -> bool:
        """Whether its replies vary at a high temperature. `transformers serve` ignores that without `do_sample`."""

        def build_request(seed: int) -> ServerRequest:
            return replace(_make_probe_request(), text="Tell a story.", max_tokens=16, temperature=2, seed=seed)

        replies = self.request_replies(range(_SAMPLING_PROBE_COUNT), build_request, None)
        return len({reply.text for reply in replies}) > 1

    def request_replies[Item](
        self, items: Sequence[Item], build_request: Callable[[Item], ServerRequest], label: str | None
    ) -> list[ServerReply]:
        """`build_request` runs in a worker thread, so only the images of pending requests are in memory."""

        def ask_item(client: Any, item: Item) -> ServerReply:
            request = build_request(item)
            return self._request_reply(client, request, _CONTINUATION_PARAMETERS if request.start else {})

        return self._connection.map_requests(ask_item, items, label)

    def _request_reply(self, client: Any, request: ServerRequest, extra_parameters: dict[str, Any]) -> ServerReply:
        """`max_tokens` replaces `max_completion_tokens` if the server rejects or ignores that parameter."""
        messages = request.build_messages()
        for limit_name in dict.fromkeys([self._token_limit_name, "max_tokens"]):
            try:
                response = client.chat.completions.create(
                    model=self._connection.settings.model,
                    messages=messages,
                    temperature=request.temperature,
                    extra_body=extra_parameters,
                    **{limit_name: request.max_tokens},
                    **({"seed": request.seed, "top_p": 1} if request.temperature else {}),
                    **({"store": False} if self._connection.is_openai else {}),
                )
                reply, token_count = self._parse_response(response, request)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if limit_name == "max_tokens" or limit_name not in describe_error(error):
                    raise
                continue
            except (AttributeError, IndexError, TypeError, ValueError) as error:  # The client validates no body.
                raise UnlearnError(f"{self.name} sent a response that is not a chat completion.") from error
            if token_count <= request.max_tokens:
                self._token_limit_name = limit_name
                return reply
        raise UnlearnError(
            f"{self.name} ignores the token limit, so its answers are not comparable with a local model's."
        )

    def _parse_response(self, response: Any, request: ServerRequest) -> tuple[ServerReply, int]:
        """Also returns the reply's token count. A missing answer must raise, since it would count as forgotten."""
        choice, usage = response.choices[0], response.usage
        text, is_truncated = choice.message.content or choice.message.refusal or "", choice.finish_reason == "length"
        if not text and choice.finish_reason not in ("stop", "length"):
            raise UnlearnError(f"{self.name} sent no answer, with finish_reason={choice.finish_reason!a}.")
        if is_truncated and any(getattr(choice.message, name, None) for name in _REASONING_FIELDS):
            raise UnlearnError(
                f"{self.name} spent its {request.max_tokens} tokens on reasoning. Disable thinking on the server."
            )
        reply = ServerReply(text.strip(), is_truncated, usage and usage.prompt_tokens)
        return reply, int((usage and usage.completion_tokens) or 0)


def _make_probe_request() -> ServerRequest:
    return ServerRequest(Image.new("RGB", _PROBE_IMAGE_SIZE, "white"), "What is this?", max_tokens=2)


def _encode_data_url(image: Image.Image) -> str:
    """PNG is lossless, so the server receives the pixels that a local model does."""
    image.save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"
