"""Validates the plans that score a model behind a server, before any model loads or any image is sent."""

from collections.abc import Collection, Sequence

from unlearn_plugins.config.schema import Endpoint
from unlearn_plugins.config.server import SERVER_URL_KEY
from unlearn_plugins.engine.plan import ModelPlan, Plan
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.runtime.model_server import ModelServer


def validate_servers(plans: Sequence[Plan], command_keys: Collection[str]) -> None:
    """`command_keys` are those of the command itself. A stored run or a recipe file may come from anyone."""
    servers: list[Endpoint] = []
    for plan in plans:
        if (server := plan.server) is None:
            continue
        if SERVER_URL_KEY not in command_keys:
            raise UnlearnError(
                f"Images are sent only to a server that the command names. To send them to {server.url!a}, add "
                f"{SERVER_URL_KEY}=URL to the command."
            )
        if server.key_variable and "options.key_variable" not in command_keys:
            raise UnlearnError("A key is sent only if the command names its variable. Add options.key_variable=NAME.")
        for name, planned in plan.evaluation.evaluators.items():
            if planned.evaluator.needs_weights:
                validate_has_weights(plan, name)
        servers.append(server)
    for server in dict.fromkeys(servers):
        ModelServer(server).validate_connection()


def validate_has_weights(plan: ModelPlan, evaluator_name: str) -> None:
    if plan.server:
        raise UnlearnError(
            f"{evaluator_name!r} needs the model's weights, which a server does not expose. Disable it, or score the "
            f"weights with options.model=DIRECTORY and no {SERVER_URL_KEY}."
        )
