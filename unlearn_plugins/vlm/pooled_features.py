"""The mean over an image's tokens of the features that the language model receives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unlearn_plugins.datasets.images import LabelledImage, deduplicate_images
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.plain import build_plain_batch

_CUTOFF = 2**16  # No truncation.


def validate_feature_access(model: VisionLanguageModel) -> None:
    if model.family is None and getattr(model.network.config, "image_token_id", None) is None:
        raise UnlearnError(
            f"Cannot read the image features of {model.network.config.model_type}: "
            "it has no model family, and its config has no image_token_id."
        )


@torch.no_grad()
def compute_pooled_features(model: VisionLanguageModel, images: Sequence[LabelledImage], label: str) -> Tensor:
    """Return (images, width) float32 CPU features. Every rank must pass the same images, and each encodes its shard."""
    ranks, local_features = model.ranks, {}
    with ranks.synchronize_errors():
        shard = ranks.shard_items(deduplicate_images(images))
        with make_progress_bar(label if ranks.is_main else None, len(shard), "image") as bar:
            for image in shard:
                tokens = model.features[image].features if model.family else _read_input_embeddings(model, image)
                local_features[image.digest] = tokens.float().mean(0).cpu()
                if not local_features[image.digest].isfinite().all():
                    raise UnlearnError(f"The model's features of {image.path} are not finite.")
                bar.update()
    features = {digest: row for part in ranks.gather(local_features) for digest, row in part.items()}
    return torch.stack([features[image.digest] for image in images])


def _read_input_embeddings(model: VisionLanguageModel, image: LabelledImage) -> Tensor:
    """On the plain path, hidden state 0 holds the features at the positions of the image tokens."""
    inputs = build_plain_batch(model, [Example(image, "?", "?")], _CUTOFF).inputs
    embeddings = model.network(**inputs, output_hidden_states=True, use_cache=False).hidden_states[0]
    return embeddings[inputs["input_ids"] == model.network.config.image_token_id]
