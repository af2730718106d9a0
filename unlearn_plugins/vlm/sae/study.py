"""Statistics of an SAE's latents on the training images, from which a method chooses its edit."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unlearn_plugins.datasets.images import ImageSource, deduplicate_images
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.vlm.image_cache import ImageCache
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.sae.store import TrainedSae


class Study:
    def __init__(self, model: VisionLanguageModel, trained: TrainedSae, images: Sequence[ImageSource]) -> None:
        """A collective call: each process encodes a shard of `images`, and receives the statistics of all."""
        assert model.activations is not None
        self.sae = trained.autoencoder
        self._activations, ranks = model.activations, model.ranks
        key = compute_fingerprint("latent means", self._activations.key, trained.metadata["digest"])
        cache = ImageCache(model.cache, lambda image: compute_fingerprint(key, image.digest), self._compute_means)
        cache.prepare(images, "Computing latent means", ranks)
        with ranks.synchronize_errors():
            local_images = ranks.shard_items(deduplicate_images(images))
            local_means = {image.digest: cache[image]["means"] for image in local_images}
        self._means = {digest: means for shard in ranks.gather(local_means) for digest, means in shard.items()}

    def means(self, images: Sequence[ImageSource]) -> Tensor:
        """Each latent's mean activation over each training image's patches, as a CPU tensor (images, latents)."""
        return torch.stack([self._means[image.digest] for image in images])

    def compute_heat_maps(self, image: ImageSource, latents: Tensor) -> Tensor:
        """The activations of `latents` on the whole image's patch grid, as a CPU tensor (rows, columns, latents)."""
        output, latents = self._activations[image], latents.to(self.sae.b_dec.device)
        return (
            self.sae.encode(output.get_patch_states()[-1].float(), latents).unflatten(0, output.grids[-1].shape).cpu()
        )

    def spread(self, image: ImageSource) -> float:
        """The median, over the patches of `image`, of a state's RMS deviation from the SAE's decoder bias."""
        centred = torch.cat(self._activations[image].get_patch_states()).float() - self.sae.b_dec
        return float(centred.square().mean(1).sqrt().median())

    def _compute_means(self, image: ImageSource) -> dict[str, Tensor]:
        views = self._activations[image].get_patch_states()
        return {"means": torch.stack([self.sae.encode(view.float()).mean(0) for view in views]).mean(0)}
