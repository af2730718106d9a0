"""The options of a method that scores a model behind an OpenAI-compatible server."""

from functools import partial
from operator import is_
from typing import Annotated

from pydantic import Field

from unlearn_plugins.config.schema import Endpoint, Options, Recipe, ServerUrl, VariableName

SERVER_URL_KEY = "options.url"
_OMITTED_IF_UNSET = Field(exclude_if=partial(is_, None))  # Runs that were stored without the key must still pool.


class ServerOptions(Options):
    """If `url` is set, the server answers in place of the unlearned model, and the method's `apply` is not called."""

    model: str | None = None
    """The directory or Hub name of a full model or, with `options.url`, the model's name at that server."""
    url: Annotated[ServerUrl | None, _OMITTED_IF_UNSET] = None
    """The base URL of an OpenAI-compatible server, which is sent the test images."""
    key_variable: Annotated[VariableName | None, _OMITTED_IF_UNSET] = None
    """The environment variable that holds the API key for `options.url`."""


def get_server_settings(options_type: type[Options], recipe: Recipe) -> Endpoint | None:
    """The server that `recipe` scores, if any. It has the concurrency, retries and timeout of `recipe.endpoint`."""
    if not (issubclass(options_type, ServerOptions) and recipe.options.get("url")):
        return None
    return recipe.endpoint.model_copy(update={key: recipe.options.get(key) for key in ServerOptions.model_fields})
