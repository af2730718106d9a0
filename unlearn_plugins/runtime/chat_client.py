"""Requests to an OpenAI-compatible server: concurrent, retried, and cached once the reply parses."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

from pydantic import TypeAdapter, ValidationError
lazy import openai

from unlearn_plugins.config.schema import OPENAI_URL, Endpoint, Recipe
from unlearn_plugins.runtime.chat_completion import (
    REASONING_BUDGETS,
    Completion,
    describe_error,
    get_initial_options,
    remove_reasoning,
    request_completion,
)
from unlearn_plugins.runtime.disk_cache import open_reply_cache
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.utils.progress import make_progress_bar

Messages = list[dict[str, Any]]

_MAX_PARSE_ATTEMPTS = 2
_MIN_TRUNCATED_TO_STOP = 8
_MAX_ERROR_LENGTH = 300
_get_type_adapter = cache(TypeAdapter)


def parse_json_list(list_type: Any, reply: str) -> list[Any]:
    """Return the JSON list of `list_type` in `reply`, or an empty list. Text around it is ignored."""
    try:
        return _get_type_adapter(list_type).validate_json(reply[reply.find("[") : reply.rfind("]") + 1])
    except ValidationError:
        return []


class EndpointConnection:
    """A server's key, client and thread pool. Messages name the recipe keys in `section`."""

    def __init__(self, settings: Endpoint, section: str = "endpoint", *, follows_redirects: bool = True) -> None:
        if not find_spec("openai"):
            raise UnlearnError("An endpoint needs the openai package. Install it with `pip install openai`.")
        self.settings, self._follows_redirects = settings, follows_redirects
        self.name = f"{settings.model} at {settings.url}"
        self.is_openai = settings.url == OPENAI_URL
        # OpenAI's key goes to no other server unless the recipe names it.
        variable = settings.key_variable or ("OPENAI_API_KEY" if self.is_openai else None)
        self._key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not (self._key and self._key.isascii() and self._key.isprintable()):
            variable_name = f"the variable that {section}.key_variable names" if settings.key_variable else variable
            raise UnlearnError(f"Put the key for {settings.url} in {variable_name}.")

    @contextmanager
    def open_client(self) -> Iterator[Any]:
        """A request that fails after its retries raises `UnlearnError`, without the key."""
        omitted_headers = () if self.is_openai else ("OpenAI-Organization", "OpenAI-Project")
        with openai.OpenAI(
            base_url=self.settings.url,
            api_key=self._key or "none",
            timeout=self.settings.timeout,
            max_retries=self.settings.retries,
            default_headers=dict.fromkeys(omitted_headers, openai.omit),  # type: ignore[arg-type]
            http_client=openai.DefaultHttpxClient(follow_redirects=self._follows_redirects),
        ) as client:
            try:
                yield client
            except openai.OpenAIError as error:
                cause = describe_error(error).replace(self._key, "[key]") if self._key else describe_error(error)
                raise UnlearnError(f"{self.name} failed: {cause[:_MAX_ERROR_LENGTH]!a}") from None

    def map_requests[Item, Result](
        self,
        request: Callable[[Any, Item], Result],
        items: Sequence[Item],
        label: str | None,
        on_completed: Callable[[Result, int], object] = lambda *_: None,
    ) -> list[Result]:
        """Call `request(client, item)` concurrently. `on_completed` receives each result, and the count so far."""
        with (
            self.open_client() as client,
            ThreadPoolExecutor(self.settings.concurrency) as pool,
            make_progress_bar(label, len(items), "request") as bar,
        ):
            futures = [pool.submit(request, client, item) for item in items]
            try:
                for completed_count, future in enumerate(as_completed(futures), start=1):
                    on_completed(future.result(), completed_count)
                    bar.update()
            finally:
                pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]


class ChatClient:
    def __init__(self, recipe: Recipe) -> None:
        self._settings, self._recipe = recipe.endpoint, recipe
        self._connection = EndpointConnection(recipe.endpoint)
        self.name = self._connection.name
        self._options = get_initial_options(self._settings.model, is_openai=self._connection.is_openai)

    def request_replies[Item, Parsed](
        self,
        items: Sequence[Item],
        build_messages: Callable[[Item], Messages],
        parse: Callable[[str], Parsed | None],
        max_tokens: int,
        label: str,
        parse_truncated: Callable[[str], Parsed | None] = lambda _: None,
    ) -> list[Parsed | None]:
        """Parse each item's reply with `parse`, or with `parse_truncated` at the token limit. None if that fails.

        `max_tokens` excludes reasoning. Raise if the server keeps failing, or if most replies stay truncated.
        """
        settings, reply_cache = self._settings, open_reply_cache(self._recipe)
        truncated_count = 0

        def parse_completion(completion: Completion) -> Parsed | None:
            return (parse_truncated if completion.is_truncated else parse)(completion.text)

        def ask_item(client: Any, item: Item) -> tuple[Parsed | None, bool]:
            """Return the parsed reply, and whether truncation made it unreadable."""
            item_messages = build_messages(item)
            # The key is independent of `RequestOptions`, which vary between requests.
            request = {"model": settings.model, "messages": item_messages, "max_tokens": max_tokens}
            key = compute_fingerprint("endpoint", settings.url, request)
            stored = reply_cache.get(key) if reply_cache else None
            if stored and (parsed := parse(remove_reasoning(stored.decode()))) is not None:
                return parsed, False
            completion = self._request_until_readable(client, item_messages, max_tokens, parse_completion)
            parsed = parse_completion(completion)
            if parsed is not None and reply_cache:
                reply_cache.put(key, completion.text.encode(errors="replace"))
            return parsed, parsed is None and completion.is_truncated

        def validate_truncation(result: tuple[Parsed | None, bool], completed_count: int) -> None:
            nonlocal truncated_count
            truncated_count += result[1]
            if truncated_count >= _MIN_TRUNCATED_TO_STOP and 2 * truncated_count > completed_count:
                raise UnlearnError(
                    f"{self.name} reached its token limit before answering in {truncated_count} of "
                    f"{completed_count} requests, with up to {REASONING_BUDGETS[-1]:,} tokens for reasoning. "
                    "Disable thinking on the server, or set endpoint.model to another model."
                )

        return [parsed for parsed, _ in self._connection.map_requests(ask_item, items, label, validate_truncation)]

    def _request_until_readable(
        self, client: Any, messages: Messages, max_tokens: int, parse_completion: Callable[[Completion], object]
    ) -> Completion:
        """Return the first readable completion, or the last one. Later requests start from the options that worked."""
        model, attempt_count = self._settings.model, 1
        completion = request_completion(client, model, messages, max_tokens, self._options)
        while parse_completion(completion) is None:
            options = completion.options
            larger_budgets = [budget for budget in REASONING_BUDGETS if budget > options.reasoning_budget]
            if completion.is_truncated and larger_budgets:
                options = replace(options, reasoning_budget=larger_budgets[0])
            elif completion.is_truncated or attempt_count == _MAX_PARSE_ATTEMPTS:
                return completion
            else:
                attempt_count += 1
            try:
                completion = request_completion(client, model, messages, max_tokens, options)
            except openai.BadRequestError:
                if not completion.is_truncated:
                    raise
                return completion  # The larger limit exceeds the model's context length.
        self._options = completion.options
        return completion
