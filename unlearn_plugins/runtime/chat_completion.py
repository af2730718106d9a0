"""One chat completion, with the parameters that the model accepts and enough tokens for any reasoning."""

import re
from dataclasses import dataclass, replace
from typing import Any

lazy import openai

REASONING_BUDGETS = (0, 1024, 4096, 16_384)
"""The tokens added to a request's limit. The next value is tried after a truncated reply."""

_OPENAI_REASONING_MODEL = re.compile(r"gpt-[5-9]|o\d")
_REASONING_END = re.compile(r"</think(?:ing)?>|\[/THINK\]|<channel\|>")
_REASONING_START = re.compile(r"<think(?:ing)?>|\[THINK\]|<\|channel>")


@dataclass(frozen=True)
class RequestOptions:
    token_limit_name: str = "max_completion_tokens"
    sends_temperature: bool = True
    disables_storage: bool = False
    reasoning_budget: int = 0

    def to_parameters(self, answer_tokens: int) -> dict[str, Any]:
        parameters: dict[str, Any] = {self.token_limit_name: answer_tokens + self.reasoning_budget}
        if self.sends_temperature:
            parameters["temperature"] = 0
        if self.disables_storage:
            parameters["store"] = False
        return parameters


@dataclass(frozen=True)
class Completion:
    text: str
    """The reply, with its reasoning removed."""
    is_truncated: bool
    options: RequestOptions
    """The options that the server accepted."""


def get_initial_options(model: str, *, is_openai: bool) -> RequestOptions:
    """Model names are reliable only at OpenAI, where a project may also store requests by default."""
    if is_openai and _OPENAI_REASONING_MODEL.match(model):
        return RequestOptions(sends_temperature=False, disables_storage=True, reasoning_budget=REASONING_BUDGETS[2])
    return RequestOptions(disables_storage=is_openai)


def request_completion(
    client: Any, model: str, messages: list[dict[str, Any]], answer_tokens: int, options: RequestOptions
) -> Completion:
    """If the server rejects a parameter by name, send the request again without it."""
    try:
        parameters = options.to_parameters(answer_tokens)
        choice = client.chat.completions.create(model=model, messages=messages, **parameters).choices[0]
        content, is_truncated = choice.message.content, choice.finish_reason == "length"
    except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
        if options.sends_temperature and "temperature" in describe_error(error):
            options = replace(options, sends_temperature=False)
        elif options.token_limit_name == "max_completion_tokens" and options.token_limit_name in describe_error(error):
            options = replace(options, token_limit_name="max_tokens")
        else:
            raise
        return request_completion(client, model, messages, answer_tokens, options)
    except AttributeError, IndexError, TypeError, ValueError:  # The client does not validate a body with status 200.
        return Completion("", False, options)
    return Completion(remove_reasoning(content) if isinstance(content, str) else "", is_truncated, options)


def describe_error(error: Exception) -> str:
    """The client's message omits a body that is not in OpenAI's format, such as that of `transformers serve`."""
    body = getattr(error, "body", None)
    return str(error) if not body or (isinstance(body, dict) and "message" in body) else f"{error} - {body}"


def remove_reasoning(content: str) -> str:
    """The start tag is absent if the chat template wrote it, and the end tag is absent if the reply is truncated."""
    return _REASONING_START.split(_REASONING_END.split(content)[-1])[0]
