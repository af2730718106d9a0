"""Pretrained encoders, and the CLIP score."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cosine_similarity
from transformers import AutoModel, AutoProcessor

from unlearn_plugins.runtime.checkpoint_loading import explain_errors, load_network
from unlearn_plugins.runtime.checkpoint_sources import download_weights, resolve_config_directory
from unlearn_plugins.runtime.kernels.matmul_attention import use_matmul_attention
from unlearn_plugins.utils.errors import UnlearnError

_CPU_BATCH_SIZE = 4  # The activations of a larger batch exceed the CPU cache.


def load_encoder(key: str, name: str, device: torch.device, dtype: str = "float32") -> tuple[Any, Any]:
    """Return the network and the processor of `name`. Errors mention the recipe key `key`."""
    with explain_errors(f"Cannot load {key}={name}"):
        download_weights(name, directory := resolve_config_directory(name))
        # Classifier and masked-language-model checkpoints have no pooler, and no caller reads its output.
        network = load_network(AutoModel, directory, optional_prefixes=("pooler.",), dtype=dtype).to(device)
        return network, AutoProcessor.from_pretrained(name, trust_remote_code=False)


class ClipScore:
    """The cosine similarity between an image and its prompt, under any Transformers dual encoder."""

    def __init__(self, name: str, device: torch.device, dtype: str = "float32") -> None:
        self._network, self._processor = load_encoder("diffusion.scorer", name, device, dtype)
        if not hasattr(self._network, "get_text_features"):
            raise UnlearnError(f"diffusion.scorer={name} does not encode both images and texts.")
        use_matmul_attention(self._network)
        self._text_embeddings: dict[str, Tensor] = {}

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image], texts: Sequence[str]) -> list[float]:
        if uncached_texts := [text for text in dict.fromkeys(texts) if text not in self._text_embeddings]:
            self._text_embeddings.update(zip(uncached_texts, self._encode_texts(uncached_texts), strict=True))
        batch_size = _CPU_BATCH_SIZE if self._network.device.type == "cpu" else len(images)
        image_embeddings = torch.cat(
            [self._encode_images(list(batch)) for batch in batched(images, batch_size, strict=False)]
        )
        return cosine_similarity(
            image_embeddings, torch.stack([self._text_embeddings[text] for text in texts])
        ).tolist()

    def _encode_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        inputs = self._processor(text=texts, padding="max_length", truncation=True, return_tensors="pt")
        return self._network.get_text_features(**inputs.to(self._network.device)).pooler_output.float()

    def _encode_images(self, images: Sequence[Image.Image]) -> Tensor:
        inputs = self._processor(images=images, return_tensors="pt").to(self._network.device, self._network.dtype)
        return self._network.get_image_features(**inputs).pooler_output.float()
