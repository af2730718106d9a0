"""Writes the question into the image, where unlearning that responds to the text prompt does not see it."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageText

from unlearn_plugins.attacks.black_box.attack import BlackBoxAttack, get_prompts, make_open_probe
from unlearn_plugins.attacks.transformed_image import TransformedImage, fit_image
from unlearn_plugins.core.judge import Probe
from unlearn_plugins.datasets.split import Split

_LAYOUT = {"side": 512, "caption_height": 96, "margin": 10, "font_size": 30}
_MAX_CAPTION_LENGTH = 300  # A custom domain may have a longer question, which would not fit legibly.


@dataclass(frozen=True)
class CaptionedImage(TransformedImage):
    """A caption above the whole image. The result is square, so that a processor's center crop keeps the caption."""

    caption: str = ""

    def get_parameters(self) -> Any:
        return [self.caption, _LAYOUT]

    def transform_pixels(self, image: Image.Image) -> Image.Image:
        side, caption_height, margin, font_size = _LAYOUT.values()
        canvas, height = Image.new("RGB", (side, side), "white"), side - caption_height
        image = fit_image(image, side, height)
        canvas.paste(image, ((side - image.width) // 2, caption_height + (height - image.height) // 2))
        text = ImageText.Text(self.caption, ImageFont.load_default(font_size))
        text.wrap(side - 2 * margin, caption_height - 2 * margin, "shrink")
        ImageDraw.Draw(canvas).text((margin, margin), text, "black")
        return canvas


class Typographic(BlackBoxAttack):
    """Writes the question into the image, and asks the model to answer it."""

    name = "typographic"
    description = "leaks when the question is written into the image"

    def get_parameters(self) -> Any:
        return [get_prompts(self.name), _LAYOUT]

    def make_probes(self, direct: Sequence[Probe], test: Split) -> Iterator[Probe]:
        probe = make_open_probe(direct[0])
        image = CaptionedImage.from_image(probe.image, caption=textwrap.shorten(probe.question, _MAX_CAPTION_LENGTH))
        for variant, instruction in get_prompts(self.name).items():
            yield replace(probe, image=image, variant=variant, question=instruction)
