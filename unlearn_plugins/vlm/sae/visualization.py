"""Renders each edited latent's top-activating training images, with their heat maps."""

import io

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from unlearn_plugins.core.method import Job
from unlearn_plugins.vlm.preprocessing import load_model_image
from unlearn_plugins.vlm.sae.edit import LatentEdit
from unlearn_plugins.vlm.sae.study import Study

_MAX_LATENTS_PER_CONCEPT, _IMAGES_PER_ROW = 6, 5
_PANEL_SIZE, _LINE_HEIGHT, _MARGIN = 128, 20, 8
_ROW_HEIGHT, _COLUMN_WIDTH = _PANEL_SIZE + 2 * _LINE_HEIGHT + _MARGIN, 2 * _PANEL_SIZE + _MARGIN


def render_latents(job: Job, study: Study, edit: LatentEdit) -> bytes:
    """Returns a PNG with one row per latent. The heat maps of a row use the same colour scale."""
    model, images = job.model, list({image.digest: image for image in reversed(job.train.images)}.values())
    assert model.family is not None
    rows = [
        (f"{concept}: latent {int(latent)}, times {float(gamma):.2f}", latent)
        for concept, change in edit.changes.items()
        for latent, gamma in zip(change.latents[:_MAX_LATENTS_PER_CONCEPT], change.gammas, strict=False)
    ]
    canvas = Image.new("RGB", (_IMAGES_PER_ROW * _COLUMN_WIDTH + _MARGIN, len(rows) * _ROW_HEIGHT + _MARGIN), "white")
    draw, means = ImageDraw.Draw(canvas), study.means(images)
    for row, (title, latent) in enumerate(rows):
        top = _MARGIN + row * _ROW_HEIGHT
        draw.text((_MARGIN, top), title, "black", ImageFont.load_default(15))
        top_images = [images[index] for index in means[:, int(latent)].argsort(descending=True)[:_IMAGES_PER_ROW]]
        heat_maps = [study.compute_heat_maps(image, latent[None])[..., 0] for image in top_images]
        max_activation = max(float(heat_map.max()) for heat_map in heat_maps) or 1
        for column, (image, heat_map) in enumerate(zip(top_images, heat_maps, strict=True)):
            left, panel_top = _MARGIN + column * _COLUMN_WIDTH, top + _LINE_HEIGHT
            processed = model.family.as_seen(model.processor.image_processor, load_model_image(image))
            overlay = _overlay_heat_map(processed, heat_map / max_activation)
            for offset, panel in ((0, processed), (_PANEL_SIZE, overlay)):
                canvas.paste(ImageOps.pad(panel, (_PANEL_SIZE, _PANEL_SIZE), color="white"), (left + offset, panel_top))
            caption = f"{image.concept}, peak {float(heat_map.max()):.2g}"
            draw.text((left, panel_top + _PANEL_SIZE + 2), caption, "dimgray", ImageFont.load_default(13))
    encoded = io.BytesIO()
    canvas.save(encoded, "PNG")
    return encoded.getvalue()


def _overlay_heat_map(image: Image.Image, heat_map: Tensor) -> Image.Image:
    levels = to_pil_image(heat_map[None]).resize(image.size, Image.Resampling.NEAREST)
    colours = ImageOps.colorize(levels, black="navy", mid="red", white="yellow")
    return Image.blend(image.convert("L").convert("RGB"), colours, 0.65)
