"""What an erasure method works with: a U-Net to edit, the original beside it, and training data of every sort."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from unlearn_plugins.diffusion.groups import Group, trainable
from unlearn_plugins.diffusion.loop import Loop, Schedule
from unlearn_plugins.diffusion.model import DiffusionModel, noised
from unlearn_plugins.utils.errors import UnlearnError

if TYPE_CHECKING:
    from unlearn_plugins.core.method import Job
    from unlearn_plugins.datasets.prompts import Prompt

_SAMPLING_GUIDANCE = 3
# For SD 1.4: two U-Nets, the gradients, AdamW's state and the scoring models; then one image's float32 activations.
_RESIDENT_BYTES, _BYTES_PER_LATENT_PIXEL = 22e9, 2e9 / 64**2
_ASSUMED_DEVICE_BYTES = 24 * 2**30


@dataclass(frozen=True)
class Noised:
    latents: Tensor
    times: Tensor
    target: Tensor
    """What a model that denoises perfectly predicts."""
    prompts: list[Prompt]

    @property
    def texts(self) -> list[str]:
        return [prompt.text for prompt in self.prompts]

    @property
    def anchor_texts(self) -> list[str]:
        return [prompt.anchor_text for prompt in self.prompts]

    def select_rows(self, rows: slice) -> Noised:
        return Noised(self.latents[rows], self.times[rows], self.target[rows], self.prompts[rows])


@dataclass(frozen=True)
class Images:
    """Latents that the original model drew, on the CPU."""

    latents: Tensor
    prompts: list[Prompt]
    scheduler: Any
    device: torch.device

    def __len__(self) -> int:
        return len(self.prompts)

    def draw(self, count: int, times: Tensor | None = None) -> Noised:
        return self.noised(torch.randint(len(self), (count,)), times)

    def noised(self, indices: Tensor, times: Tensor | None = None) -> Noised:
        """At uniform times, unless they are given."""
        scheduler, clean = self.scheduler, self.latents[indices].to(self.device)
        times = (torch.randint(len(scheduler), indices.shape) if times is None else times).to(self.device)
        latents, target = noised(scheduler, clean, torch.randn_like(clean), times)
        return Noised(latents, times, target, [self.prompts[each] for each in indices])


class Erasure:
    def __init__(self, job: Job) -> None:
        model: Any = job.model
        self.original: DiffusionModel = model
        self.model: DiffusionModel = model.copied()
        """The one to edit. Its weights share the original's memory until `trainable` gives them their own."""
        split: Any = job.train
        self.forget: list[Prompt] = split.forget
        self.retain: list[Prompt] = split.retain
        self.state: dict[str, Tensor] = {}
        """Tensors that a loss keeps from step to step. Checkpoints hold them."""
        self.losses: list[float] = []
        self.seed, self._job = job.recipe.seed, job
        self._loops = 0

    @property
    def unet(self) -> Any:
        return self.model.network.unet

    @property
    def timesteps(self) -> int:
        return self.model.network.scheduler.config.num_train_timesteps

    @property
    def positions(self) -> int:
        """Of every embedding."""
        return self.model.network.tokenizer.model_max_length

    @property
    def micro_batch_size(self) -> int:
        """Images in one forward pass: `train.micro_batch_size`, or an estimate of what fits the GPU."""
        device, (_, height, width) = self.model.network.device, self.model.latent_shape
        is_cuda = device.type == "cuda"
        total_bytes = torch.cuda.get_device_properties(device).total_memory if is_cuda else _ASSUMED_DEVICE_BYTES
        # Every GPU gets the minimum, so that a small model is not limited to one image.
        activation_bytes = max(total_bytes - _RESIDENT_BYTES, 2e9)
        estimate = int(activation_bytes / (_BYTES_PER_LATENT_PIXEL * height * width))
        return self._job.recipe.train.micro_batch_size or max(1, estimate)

    def trainable(self, group: Group) -> dict[str, Tensor]:
        return trainable(self.unet, group)

    def embed(self, texts: Sequence[str] | Tensor) -> Tensor:
        return texts if isinstance(texts, Tensor) else self.original.embed(texts)

    def predict(self, latents: Tensor, times: Tensor, texts: Sequence[str] | Tensor) -> Tensor:
        """The edited U-Net's output, for texts or their embeddings. One latent serves any number of them."""
        return self.model.predict(*self._rows(latents, times, texts))

    @torch.no_grad()
    def predict_originally(self, latents: Tensor, times: Tensor, texts: Sequence[str] | Tensor) -> Tensor:
        return self.original.predict(*self._rows(latents, times, texts))

    def denoising(self, batch: Noised, texts: Sequence[str]) -> Tensor:
        return (self.predict(batch.latents, batch.times, texts) - batch.target).square().mean()

    def redirection(self, batch: Noised, texts: Sequence[str]) -> Tensor:
        """How far the predictions for the batch's own prompts are from those for `texts`, which get no gradient."""
        with torch.no_grad():
            wanted = self.predict(batch.latents, batch.times, texts)
        return (self.predict(batch.latents, batch.times, batch.texts) - wanted).square().mean()

    def split_loss(
        self, term: Callable[[Noised, Sequence[str]], Tensor], batch: Noised, texts: Sequence[str], scale: float = 1
    ) -> Iterator[Tensor]:
        """Yields one loss a micro-batch. They sum to `scale * term(batch, texts)` if `term` is a mean over images.

        Backpropagate each before taking the next, as `minimise` does, so that only one graph is in memory.
        """
        size = self.micro_batch_size
        for start in range(0, len(texts), size):
            rows = slice(start, start + size)
            yield term(batch.select_rows(rows), texts[rows]) * (scale * len(texts[rows]) / len(texts))

    def guided_away(self, latents: Tensor, time: Tensor, text: str, eta: float) -> Tensor:
        empty, prompted = self.predict_originally(latents, time, ["", text])
        return empty - eta * (prompted - empty)

    def concept_positions(self, prompt: Prompt) -> range:
        """Where the concept's tokens lie in its embedding."""
        ids = self.model.token_ids(prompt.text).tolist()
        own = self.model.network.tokenizer.encode(prompt.concept, add_special_tokens=False)
        start = next((index for index in range(len(ids)) if ids[index : index + len(own)] == own), None)
        if start is None:
            raise UnlearnError(
                f"{prompt.concept!r} must be whole words, within the model's length, in {prompt.text!r}."
            )
        return range(start, start + len(own))

    def length(self, text: str) -> int:
        """Its tokens, with the start and end tokens and without padding."""
        return len(self.model.network.tokenizer.encode(text, truncation=True))

    def images(self, prompts: Sequence[Prompt], count: int, *, of_anchor: bool = False) -> Images:
        """Spread evenly over the prompts, and cached for every method and seed."""
        dealt = list(islice(cycle(sorted(prompts, key=lambda prompt: prompt.digest)), count))
        texts = [prompt.anchor_text if of_anchor else prompt.text for prompt in dealt]
        requests = [(text, f"training {index // len(prompts)}") for index, text in enumerate(texts)]
        latents = self.original.render(requests, "Drawing training images")
        return Images(latents, dealt, self.model.scheduler(), self.model.network.device)

    def trajectory(self, prompts: Sequence[Prompt], step: int, steps: int, reuse: int) -> tuple[Prompt, Tensor]:
        """A prompt, and the edited model's latents for it after 0 to `steps` steps. Both serve `reuse` updates."""
        if step % reuse == 0:
            self.state["prompt"] = torch.randint(len(prompts), ())
            noise = torch.randn(1, *self.model.latent_shape, device=self.model.network.device)
            embedding = self.embed([prompts[int(self.state["prompt"])].text])
            self.state["trajectory"] = torch.stack(
                [*self.model.trajectory(noise, embedding, steps, _SAMPLING_GUIDANCE)]
            )
        return prompts[int(self.state["prompt"])], self.state["trajectory"]

    def point_on(self, trajectory: Tensor) -> tuple[Tensor, Tensor]:
        """ESD's draw: the latents with k steps left, and a time in that step's share of all."""
        steps = len(trajectory) - 1
        left = int(torch.randint(steps, ()))
        first, last = (self.timesteps * k // steps for k in (left, left + 1))
        return trajectory[steps - left], torch.randint(first, last, (1,))

    def minimise(
        self, loss: Callable[[int], Tensor | Iterable[Tensor]], weights: Mapping[str, Tensor], **schedule: Any
    ) -> None:
        """Takes `Schedule`'s fields. `loss` gets the step, from 0, and draws with torch's own generator.

        It returns a scalar, or yields scalars whose gradients are accumulated.
        """

        def compute_terms(step: int) -> Iterable[Tensor]:
            terms = loss(step)
            return [terms] if isinstance(terms, Tensor) else terms

        self._loops += 1
        job, name, planned = self._job, f"loop-{self._loops}", Schedule(**schedule)
        saving = job.checkpoints / f"{name}.pt", job.recipe.train.checkpoint_seconds
        loop = Loop(weights, planned, *saving, (self.seed, name), "options.learning_rate", state=self.state)
        loop.run(compute_terms, min(planned.steps, job.stop_at or planned.steps), "Training", job.on_step)
        if len(loop.losses) == job.stop_at:
            loop.save()
        self.losses += loop.losses

    def _rows(self, latents: Tensor, times: Tensor, texts: Sequence[str] | Tensor) -> tuple[Tensor, Tensor, Tensor]:
        embeddings = self.embed(texts)
        return latents.expand(len(embeddings), -1, -1, -1), times.expand(len(embeddings)), embeddings
