"""The options of encoder-edit."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from unlearn_plugins import Options


class EncoderEditOptions(Options):
    budget: Annotated[float, Field(ge=0, le=100)] = 2
    """The points of IRA, CRA or IRA_g that the edit may cost on validation images."""
    spare_other_domains: bool = True
    """Also fit the detector to reject the images of other domains."""
    steps: PositiveInt = 32
    """The number of optimizer steps on each concept's steering vector."""
    collages: NonNegativeInt = 12
    """The number of training images per concept that show it beside a retained one."""
    forget_images: Annotated[int, Field(ge=2)] = 24
    """The maximum number of training images that are read of each forgotten concept."""
    retain_images: Annotated[int, Field(ge=2)] = 16
    """The same for each other concept."""
    validation_images: PositiveInt = 6
    """The number of held-out images that calibration asks about: of the concept, and of each retained group."""
