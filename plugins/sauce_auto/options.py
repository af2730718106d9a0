"""The options of sauce-auto."""

from typing import Annotated

from pydantic import Field, PositiveInt

from unlearn_plugins import Options


class SauceAutoOptions(Options):
    budget: Annotated[float, Field(ge=0, le=100)] = 2
    """The maximum percentage of held-out images of other concepts that the edit may change."""
    spare_other_domains: bool = True
    """Also fit the gate to reject the images of other domains."""
    steps: PositiveInt = 26
    """The number of optimizer steps on each concept's gammas and steering vector."""
    validation_images: PositiveInt = 8
    """The number of each concept's training images held out to choose the edit's strength."""
