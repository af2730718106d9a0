"""Uses a stored run's model: loads it, asks it a question, or applies it to the user's own copy."""

from pathlib import Path
from typing import Any

from unlearn_plugins.config.loading import override_stored_recipe
from unlearn_plugins.config.schema import flatten_settings
from unlearn_plugins.config.server import get_server_settings
from unlearn_plugins.config.settings import Overrides, parse_overrides
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.datasets.images import ImageSource
lazy from unlearn_plugins.engine.models import ModelLoader
lazy from unlearn_plugins.engine.stored_planning import get_stored_method
lazy from unlearn_plugins.runtime.hardware import set_up_hardware

_OVERRIDABLE_KEYS = ("model", "data", "device", "threads", "cache.directory")


class StoredModel:
    """`overrides` may give the new path of the model or the data, which fingerprints verify."""

    def __init__(self, run: RunDirectory, registry: PluginRegistry, overrides: Overrides = ()) -> None:
        self.overridden_keys = list(flatten_settings(parse_overrides(overrides)))
        if fixed := [key for key in self.overridden_keys if key not in _OVERRIDABLE_KEYS]:
            raise UnlearnError(f"A stored model keeps its run's {fixed[0]}. Give only {', '.join(_OVERRIDABLE_KEYS)}.")
        stored = run.read_recipe()
        fast = stored.fast.model_copy(update={"cache": False})  # Nothing about the user's own image is stored.
        self.recipe = override_stored_recipe(stored.model_copy(update={"device": "auto", "fast": fast}), overrides)
        self.run, self._registry = run, registry
        self.backend = registry.create_backend(run.read_inputs()["backend"])

    def ask(self, image: Path, text: str, *, base: bool) -> str:
        load_model = self.load_base_model if base else self.load_unlearned_model
        return self.backend.answer_question(load_model, self.recipe, ImageSource(image), text)

    def apply(self, network: Any) -> Any:
        method = self.get_verified_method()
        if self.run.fine_tuning.exists():
            network = self.backend.merge_fine_tuning(network, self.run.fine_tuning)
        return self.backend.apply_to_network(network, method, self.run.artifact)

    def get_verified_method(self) -> type[Method]:
        """Raises unless the run has an intact artifact for the method to apply."""
        method = get_stored_method(self.recipe, self._registry)
        if get_server_settings(method.options_type, self.recipe):  # The command has not named that server.
            raise UnlearnError(f"{self.run.path} scored a model behind a server, so it holds no model.")
        self.run.validate_artifact()
        return method

    def load_unlearned_model(self, **changes: Any) -> Any:
        method = self.get_verified_method()
        return self.backend.apply_artifact(self.load_base_model(**changes), method, self.recipe, self.run.artifact)

    def load_base_model(self, **changes: Any) -> Any:
        """`changes` replace keys of the recipe."""
        recipe, loader = self.recipe.model_copy(update=changes), ModelLoader(self.backend)
        self.backend.validate_recipe(recipe)
        model = loader.load_original(recipe, set_up_hardware(recipe, single_process=True), self.run)
        self.run.validate_model_fingerprint(loader.pretrained_fingerprint, recipe.model)
        return model
