"""Supplies the report with thumbnails, so that it reads no data set itself."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from unlearn_plugins.datasets.images import ImageSource, encode_jpeg
from unlearn_plugins.datasets.loading import get_source_key
from unlearn_plugins.engine.stored_images import StoredImages
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.utils.errors import UnlearnError

_MAX_SIDE = 280


class GalleryImages:
    """Implements `report.gallery.ImageLoader`. It reads each data set once, and downloads none."""

    def __init__(self, *, with_test_images: bool = True) -> None:
        self._with_test_images = with_test_images
        self._test_images: dict[object, StoredImages] = {}

    def load_test_image(self, evaluation: EvaluationDirectory, record: dict[str, Any]) -> bytes | None:
        with suppress(OSError, UnlearnError):
            if self._with_test_images:
                images = StoredImages(evaluation.read_recipe())
                images = self._test_images.setdefault(get_source_key(images.recipe), images)
                if image := images.find_image(record, evaluation.results):
                    return encode_jpeg(image.load(), _MAX_SIDE, quality=80)
        return None

    def load_generated_image(self, directory: Path, name: str) -> bytes | None:
        """A run may come from anyone, so it cannot name an image outside its `directory`."""
        with suppress(UnlearnError):
            if (path := (directory / name).resolve()).is_relative_to(directory.resolve()):
                return encode_jpeg(ImageSource(path).load(), _MAX_SIDE, quality=90)
        return None
