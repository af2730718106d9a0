"""Writes adversarial images to a directory, on any number of ranks. Finished work is reused after an interruption."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from unlearn_plugins.attacks.perturbation.search import Goal, Search, add_perturbation, encode_pixels, resize_pattern
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.storage.documents import write_files
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.vlm.pixel_gradients import load_pixels

_PATTERN_OFFSET = 128


@dataclass(frozen=True)
class PerturbationWriter:
    """Every rank must make the same calls. File names are relative to `directory`."""

    directory: Path
    ranks: Ranks

    def write_individual_images(self, search: Search, goals: Mapping[str, Goal]) -> None:
        """`goals` are by file name."""
        ranks = self.ranks
        pending = ranks.run_on_main(lambda: [name for name in goals if not (self.directory / name).exists()])
        label = "Perturbing images" if ranks.is_main else None
        with make_progress_bar(label, len(goals), "image", len(goals) - len(pending)) as bar:
            for names in batched(pending, ranks.count, strict=False):
                with ranks.synchronize_errors():
                    files = {
                        name: encode_pixels(search.perturb_image(goals[name])) for name in ranks.shard_items(names)
                    }
                self._write_files({name: data for part in ranks.gather(files) for name, data in part.items()})
                bar.update(len(names))

    def fit_pattern(self, search: Search, batches: Sequence[Sequence[Goal]], side: int, file_name: str) -> Tensor:
        """Take one step per batch. Return a (3, side, side) pattern of integers, and write it with an offset."""
        ranks, checkpoint_name = self.ranks, f"{file_name}.safetensors"
        checkpoint = self.directory / checkpoint_name
        stored = ranks.run_on_main(lambda: load(checkpoint.read_bytes()) if checkpoint.exists() else None)
        pattern, start = (stored["pattern"], int(stored["step"])) if stored else (torch.zeros(3, side, side), 0)
        label = "Fitting a universal perturbation" if ranks.is_main else None
        with make_progress_bar(label, len(batches), "step", start) as bar:
            for step, goals in enumerate(batches[start:], start + 1):
                with ranks.synchronize_errors():
                    gradients = (search.compute_pattern_gradient(goal, pattern) for goal in ranks.shard_items(goals))
                    gradient = sum(gradients, torch.zeros_like(pattern))
                pattern = search.take_step(pattern, torch.stack(ranks.gather(gradient)).sum(0))
                self._write_files({checkpoint_name: save({"pattern": pattern, "step": torch.tensor(step)})})
                bar.update()
        self._write_files({file_name: encode_pixels((pattern.round() + _PATTERN_OFFSET).to(torch.uint8))})
        return pattern.round()

    def write_patterned_images(self, pattern: Tensor, images: Mapping[str, ImageSource]) -> None:
        """`images` are by file name."""

        def write_images() -> None:
            for name, image in images.items():
                pixels = load_pixels(image)
                perturbed = add_perturbation(pixels, resize_pattern(pattern, pixels))
                write_files(self.directory, {name: encode_pixels(perturbed)})

        self.ranks.run_on_main(write_images)

    def _write_files(self, files: dict[str, bytes]) -> None:
        self.ranks.run_on_main(partial(write_files, self.directory, files))
