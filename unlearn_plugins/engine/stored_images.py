"""Finds the test images that a stored evaluation's records name."""

from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

from unlearn_plugins.config.schema import HUB_NAME, Recipe, Train
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.loading import read_image_dataset
from unlearn_plugins.datasets.split import compute_held_out_fingerprint
from unlearn_plugins.datasets.tables import use_cached_datasets_only
from unlearn_plugins.storage.schemas import Results
from unlearn_plugins.utils.errors import UnlearnError


class StoredImages:
    """It reads the data of `recipe` once, and downloads none."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe.model_copy(update={"train": Train()})  # A file of pairs may be gone.

    def find_image(self, record: dict[str, Any], results: Results) -> LabelledImage | None:
        """None if the image is missing, or is not the one that was scored."""
        with suppress(OSError, UnlearnError):
            image = self._images_by_name.get(record["image"])
            # A record without a digest is verified through the whole test set's fingerprint.
            if image and (image.digest == record.get("image_digest") or self._fingerprint == results.data.test_folder):
                return image
        return None

    @cached_property
    def _images(self) -> list[LabelledImage]:
        is_on_hub = HUB_NAME.fullmatch(self.recipe.data)
        with suppress(OSError, UnlearnError), use_cached_datasets_only() if is_on_hub else nullcontext():
            return read_image_dataset(self.recipe).test
        return []

    @cached_property
    def _images_by_name(self) -> dict[str, LabelledImage]:
        return {image.name: image for image in self._images}

    @cached_property
    def _fingerprint(self) -> str:
        return compute_held_out_fingerprint(self._images)
