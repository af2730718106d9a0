"""The contract of a detector, which decides whether a generated image shows a concept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from PIL import Image

lazy from unlearn_plugins.datasets.prompts import Prompt

Detection = Callable[[Sequence[Image.Image], Sequence[str]], Sequence[bool]]
"""For each image, whether it shows the concept at the same index. Results record its `accuracy`, if it has one."""


class Detector(ABC):
    name: ClassVar[str]

    @abstractmethod
    def prepare(self, model: Any, prompts: Sequence[Prompt]) -> Detection:
        """From the base `DiffusionModel`, and the training prompts of the forgotten concepts' domains."""
