"""Runs an SAE method: provides the SAE and its latent statistics, then saves the edit and its visualization."""

from collections.abc import Callable
from typing import Any

from unlearn_plugins.core.method import Job
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically
from unlearn_plugins.vlm.sae.artifact import save_edit
from unlearn_plugins.vlm.sae.edit import LatentEdit
from unlearn_plugins.vlm.sae.source import SaeSource
from unlearn_plugins.vlm.sae.study import Study
from unlearn_plugins.vlm.sae.visualization import render_latents


def fit_edit(choose_edit: Callable[[Job, Study], tuple[LatentEdit, dict[str, Any]]], job: Job) -> dict[str, Any]:
    ranks = job.model.ranks
    metadata: dict[str, Any] = {}
    job.model.network.requires_grad_(False)
    job.model.prepare_activations(job.train.images, "Encoding training images")
    trained = SaeSource(job.recipe, job.model).load_or_train(job)
    study = Study(job.model, trained, job.train.images)
    with ranks.synchronize_errors():
        if ranks.is_main:
            edit, metadata = choose_edit(job.for_single_process(), study)
            save_edit(edit, trained.hook_point, job.artifact, tiling=job.recipe.tiling)
            figure_file = job.directory / "latents.png"  # Outside the artifact, since it shows the user's images.
            write_bytes_atomically(figure_file, render_latents(job, study, edit))
            summary = [
                *_describe_sae(trained.metadata),
                *metadata.get("summary", []),
                ("Figure", f"{figure_file.name}, in the run directory"),
            ]
            latents = {concept: change.latents.tolist() for concept, change in edit.changes.items()}
            metadata = {"steps": 0, **metadata, "latents": latents, "sae": trained.metadata, "summary": summary}
    return metadata


def _describe_sae(metadata: dict[str, Any]) -> list[tuple[str, str]]:
    templates = (
        "L0 {l0:.0f}, {unexplained_variance:.1%} of variance unexplained, {dead:.1%} of latents dead",
        "its reconstruction alone changes {changed_tokens:.1%} of next tokens, with a KL of {kl:.3f}",
    )
    return [("SAE", metadata["path"]), *(("", template.format(**metadata["quality"])) for template in templates)]
