from typing import Any

from pydantic import PositiveInt
lazy import torch
lazy from torch import Tensor

from unlearn_plugins import Options, SaeMethod, UnlearnError, hookimpl
lazy from unlearn_plugins import Change, Job, LatentEdit, Recipe, Study

_EPSILON = 1e-10


class SauceOptions(Options):
    gamma: float = -0.5
    """The multiplier of the selected latents."""
    k: PositiveInt | None = None
    """The number of latents per concept: by default 1 for a concrete concept and 2 for an abstract one."""


def compute_importance(concept_means: Tensor, other_means: Tensor) -> Tensor:
    """Each latent's fraction of the total activation on the concept, minus its fraction on the other concepts."""
    return concept_means / (concept_means.sum() + _EPSILON) - other_means / (other_means.sum() + _EPSILON)


class Sauce(SaeMethod):
    """SAUCE as published: scale a concept's top SAE latents, and pass the reconstruction on."""

    name = "sauce"
    uses_validation = False
    options_type = SauceOptions

    def search_space(self, recipe: Recipe) -> dict[str, list[Any]]:
        """The three values of gamma in the paper's Table 2, and stronger edits, which a small SAE needs."""
        return {"options.gamma": [self.options.gamma, -0.5, -0.7, -0.2, -4], "options.k": [self.options.k, 4]}

    def choose(self, job: Job, study: Study) -> tuple[LatentEdit, dict[str, Any]]:
        changes, scaled_latents, summary = {}, set[int](), []
        for name, images in job.train.by_concept().items():
            domain = images[0].domain
            k = self.options.k or (1 if images[0].wording.concrete else 2)
            if k > study.sae.latents:
                raise UnlearnError(f"options.k={k} is more than the SAE's {study.sae.latents} latents.")
            retain_images = [image for image in job.train.retain if image.domain == domain]
            importance = compute_importance(study.means(images).mean(0), study.means(retain_images).mean(0))
            top_latents = importance.topk(k).indices.tolist()
            # A latent that two concepts select is scaled only once.
            latents = torch.tensor([latent for latent in top_latents if latent not in scaled_latents], dtype=torch.long)
            scaled_latents.update(top_latents)
            changes[name] = Change(latents, torch.full((len(latents),), self.options.gamma))
            summary.append(("Edit", f"{name}: latents {top_latents} times {self.options.gamma:g}"))
        return LatentEdit(study.sae, changes, keeps_error=False), {"summary": summary}


@hookimpl
def register_methods() -> list[type[SaeMethod]]:
    return [Sauce]
