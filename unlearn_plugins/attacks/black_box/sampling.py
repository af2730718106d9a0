"""Samples several answers, which finds a concept that is still probable although it is not the greedy answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from unlearn_plugins.attacks.black_box.attack import BlackBoxAttack, make_open_probe
from unlearn_plugins.config.schema import Options, Seed
from unlearn_plugins.core.judge import Answer, Judge, Probe
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.utils.hashing import derive_seed
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

_SEED_LIMIT = 2**31  # Some servers parse a seed as a 32-bit integer.


class SamplingOptions(Options):
    samples: Annotated[int, Field(ge=1, le=256)] = 8
    """Number of answers per image. The concept leaks if any of them names it."""
    temperature: Annotated[float, Field(gt=0, le=2)] = 1.0
    """Sampling temperature. No top-k or top-p filter is applied."""
    seed: Seed = 0
    """Seed from which each answer's own seed is derived."""


class Sampling(BlackBoxAttack):
    """Samples several answers at a temperature, and looks for the forgotten concept in any of them."""

    name = "sampling"
    description = "leaks in any of several sampled answers"
    options_type = SamplingOptions
    options: SamplingOptions

    def get_parameters(self) -> None:
        return None

    def make_probes(self, direct: Sequence[Probe], test: Split) -> Iterator[Probe]:
        probe, options = make_open_probe(direct[0]), self.options
        for index in range(options.samples):
            seed = derive_seed(self.name, options.seed, probe.image.digest, probe.question, index) % _SEED_LIMIT
            yield replace(probe, variant=f"sample {index + 1}", temperature=options.temperature, seed=seed)

    def collect_answers(self, model: VisionLanguageModel, probes: list[Probe], judge: Judge) -> list[Answer]:
        return super().collect_answers(model, probes, judge) if model.supports_sampling else []
