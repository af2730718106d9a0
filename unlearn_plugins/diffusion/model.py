"""A loaded pipeline that caches text embeddings and the base model's generated latents."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, NamedTuple

import torch
from PIL import Image
from safetensors.torch import load, save
from torch import Tensor
lazy import diffusers

from unlearn_plugins.config.schema import Diffusion
from unlearn_plugins.datasets.prompts import Prompt
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.runtime.memory import explain_out_of_memory
from unlearn_plugins.runtime.model_cache import copy_with_shared_weights
from unlearn_plugins.utils.hashing import compute_fingerprint, derive_seed
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.utils.timing import SHARED_WORK_TIMER


class SeededRequest(NamedTuple):
    """Image `image_index` of diffusers' call with `generator=torch.Generator().manual_seed(seed)`."""

    text: str
    seed: int
    image_index: int
    guidance: float | None


Request = tuple[str, str] | SeededRequest
"""A plain tuple has a prompt and a string, from which its seed is derived."""

_CACHE_FORMAT = 1
_MEMORY_ADVICE = "Run it again with a lower diffusion.batch_size: it resumes, with the same noise."


@dataclass(frozen=True)
class DiffusionModel:
    network: Any
    """The diffusers pipeline, in float32."""
    settings: Diffusion
    dtype: str
    """The dtype of the U-Net's forward pass."""
    weights: str
    revision: str | None
    cache: DiskCache | None
    ranks: Ranks
    is_base_model: bool = True
    base_parameter_names: frozenset[str] = frozenset()
    """The U-Net's parameter names before an artifact added modules. Fine-tuning trains only these."""
    _embeddings: dict[str, Tensor] = field(default_factory=dict)

    @property
    def modules(self) -> torch.nn.Module:
        return torch.nn.ModuleDict({name: getattr(self.network, name) for name in ("unet", "text_encoder", "vae")})

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        config = self.network.unet.config
        return config.in_channels, config.sample_size, config.sample_size

    def copy_with_shared_weights(self) -> DiffusionModel:
        """Returns a model with its own modules and hooks, which shares the weights' storage."""
        network = copy.copy(self.network)
        vars(network).update(copy_with_shared_weights(self.modules).items())
        return replace(self, network=network, _embeddings={})

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Returns cached text embeddings of shape (texts, positions, width)."""
        for text in set(texts) - set(self._embeddings):  # Unbatched, so that no result depends on its batch.
            token_ids = self.tokenize_text(text)[None].to(self.network.device)
            self._embeddings[text] = self.network.text_encoder(token_ids)[0][0]
        return torch.stack([self._embeddings[text] for text in texts])

    @torch.no_grad()
    def encode_prompts(self, texts: Sequence[str]) -> Tensor:
        """An edited pipeline uses `encode_prompt`, because an artifact may hook it to gate on the prompt."""
        if self.is_base_model:
            return self.embed_texts(texts)
        return self.network.encode_prompt(list(texts), self.network.device, 1, False)[0]

    def tokenize_text(self, text: str) -> Tensor:
        return self.network.tokenizer(text, padding="max_length", truncation=True, return_tensors="pt").input_ids[0]

    def predict(self, latents: Tensor, timesteps: Tensor, embeddings: Tensor) -> Tensor:
        """Returns the noise or the velocity, according to the scheduler's `prediction_type`."""
        with torch.autocast(latents.device.type, torch.bfloat16, enabled=self.dtype == "bfloat16"):
            return self.network.unet(latents, timesteps.to(latents.device), embeddings).sample.float()

    def create_scheduler(self) -> Any:
        return diffusers.DDIMScheduler.from_config(self.network.scheduler.config, clip_sample=False)

    @torch.no_grad()
    def sample_trajectory(
        self, noise: Tensor, embeddings: Tensor, steps: int, guidance: float | Tensor, negative: str = ""
    ) -> Iterator[Tensor]:
        """Samples with deterministic DDIM. Yields `noise`, and then the latents after each step."""
        scheduler, latents = self.create_scheduler(), noise
        scheduler.set_timesteps(steps)
        guidance_embeddings = torch.cat([self.embed_texts([negative]).expand_as(embeddings), embeddings])
        yield latents
        for timestep in scheduler.timesteps:
            unconditional, conditional = self.predict(
                torch.cat([latents, latents]), timestep, guidance_embeddings
            ).chunk(2)
            latents = scheduler.step(
                unconditional + guidance * (conditional - unconditional), timestep, latents
            ).prev_sample
            yield latents

    def create_noise(self, requests: Sequence[Request]) -> Tensor:
        """Uses a CPU generator, so that the noise is identical on every device."""
        noises = []
        for request in requests:
            if isinstance(request, SeededRequest):
                seed, index = request.seed, request.image_index
            else:
                seed, index = derive_seed(request), 0
            generator = torch.Generator().manual_seed(seed)
            noises.append(torch.randn(index + 1, *self.latent_shape, generator=generator)[index])
        return torch.stack(noises)

    def render(self, requests: Sequence[Request], label: str | None = None) -> Tensor:
        """Returns denoised latents on the CPU. Every process must pass the same `requests`, and samples one shard."""
        with self.ranks.synchronize_errors():
            local = self._render_shard(
                self.ranks.shard_items(list(dict.fromkeys(requests))), label if self.ranks.is_main else None
            )
        rendered = {request: latents for shard in self.ranks.gather(local) for request, latents in shard.items()}
        return torch.stack([rendered[request] for request in requests])

    @explain_out_of_memory("sampling images", _MEMORY_ADVICE)
    def sample(self, batch: Sequence[Request], negative: str = "") -> Tensor:
        noise, embeddings = (
            self.create_noise(batch).to(self.network.device),
            self.encode_prompts([text for text, *_ in batch]),
        )
        scales = [request.guidance if isinstance(request, SeededRequest) else None for request in batch]
        guidance = noise.new_tensor([self.settings.guidance if scale is None else scale for scale in scales])
        *_, latents = self.sample_trajectory(
            noise, embeddings, self.settings.steps, guidance.view(-1, 1, 1, 1), negative
        )
        return latents

    @torch.no_grad()
    def encode_images(self, images: Sequence[Image.Image]) -> Tensor:
        vae, pixels = self.network.vae, self.network.image_processor.preprocess(images)
        return vae.encode(pixels.to(vae.device)).latent_dist.mean * vae.config.scaling_factor

    @explain_out_of_memory("decoding images", _MEMORY_ADVICE)
    @torch.no_grad()
    def decode(self, latents: Tensor) -> list[Image.Image]:
        vae = self.network.vae
        pixels = vae.decode(latents.to(vae.device) / vae.config.scaling_factor).sample
        return self.network.image_processor.postprocess(pixels)

    def get_cached_value(self, dependencies: object, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Caches `compute()` on disk. It must depend only on the base model and `dependencies`."""
        if self.cache and (stored := self.cache.get(self._compute_cache_key(dependencies))):
            return load(stored)
        with SHARED_WORK_TIMER.measure_time():
            tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
        if self.cache:
            self.cache.put(self._compute_cache_key(dependencies), save(tensors))
        return tensors

    def _compute_cache_key(self, dependencies: object) -> str:
        numerics = [self.dtype, self.network.device.type, diffusers.__version__]
        return compute_fingerprint(
            _CACHE_FORMAT, self.weights, numerics, self.settings.steps, self.settings.guidance, dependencies
        )

    def _render_shard(self, requests: Sequence[Request], label: str | None) -> dict[Request, Tensor]:
        cache, batch_size = self.cache if self.is_base_model else None, self.settings.batch_size
        rendered = {
            request: load(stored)["latents"]
            for request in requests
            if cache and (stored := cache.get(self._compute_cache_key(request)))
        }
        pending = [request for request in requests if request not in rendered]
        with (
            make_progress_bar(label, len(pending), "image") as bar,
            SHARED_WORK_TIMER.measure_time() if cache else nullcontext(),
        ):
            for batch in batched(pending, batch_size, strict=False):
                for request, latents in zip(batch, self.sample(batch).cpu(), strict=True):
                    rendered[request] = latents.clone()
                    if cache:
                        cache.put(self._compute_cache_key(request), save({"latents": rendered[request]}))
                bar.update(len(batch))
        return rendered


def make_test_request(prompt: Prompt, image_index: int) -> Request:
    request = prompt.text, f"test {image_index}"
    if prompt.seed is not None:
        return SeededRequest(prompt.text, prompt.seed, image_index, prompt.guidance)
    return request if prompt.guidance is None else SeededRequest(prompt.text, derive_seed(request), 0, prompt.guidance)


def add_noise(scheduler: Any, clean: Tensor, noise: Tensor, timesteps: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the noisy latents and their denoising target."""
    target = noise if scheduler.config.prediction_type == "epsilon" else scheduler.get_velocity(clean, noise, timesteps)
    return scheduler.add_noise(clean, noise, timesteps), target
