"""An SAE's directory, and the validation of it that needs no model."""

from pathlib import Path
from typing import Any

from unlearn_plugins.config.schema import Sae
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import read_versioned

FORMAT = 1


class SaeDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata_file = path / "sae.json"
        self.weights_file = path / "sae.safetensors"
        self.checkpoint_file = path / "sae-checkpoint.pt"
        self.lock_file = path / ".lock"

    @property
    def is_finished(self) -> bool:
        return self.metadata_file.is_file()

    def read_metadata(self) -> dict[str, Any]:
        return read_versioned(self.metadata_file, FORMAT)

    def validate_contents(self) -> None:
        """Raises if `path` is a file, or has entries that are neither a trained SAE nor an interrupted training's."""
        if self.path.exists() and not self.is_finished:
            allowed = (self.checkpoint_file, self.lock_file, *[self.weights_file] * self.lock_file.exists())
            if self.path.is_file() or any(
                entry not in allowed and entry.suffix != ".partial" for entry in self.path.iterdir()
            ):
                raise UnlearnError(f"{self.path} exists and is not an SAE directory. Choose another sae.path.")


def resolve_settings(settings: Sae) -> Sae:
    """Fills in the stored settings of a trained SAE at `settings.path`. Those that the recipe sets must equal them."""
    if settings.path is None:
        return settings
    directory = SaeDirectory(settings.path)
    directory.validate_contents()
    if not directory.is_finished:
        return settings
    stored = directory.read_metadata()["settings"]
    # A layer index may be negative, so it can be compared only after the model has loaded.
    for key in sorted(settings.model_fields_set - {"path", "layer"}):
        if getattr(settings, key) != stored[key]:
            raise UnlearnError(
                f"The SAE in {directory.path} was trained with sae.{key}={stored[key]}, and the recipe has "
                f"{getattr(settings, key)}. Set that value to use it, or another sae.path to train a new one."
            )
    return settings.model_copy(update=stored | settings.model_dump(exclude_unset=True))
