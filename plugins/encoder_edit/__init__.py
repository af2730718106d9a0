from typing import Any

from unlearn_plugins import VisionMlpMethod, hookimpl
lazy from unlearn_plugins import Job, Recipe, Split, validate_hold_out

from .options import EncoderEditOptions
lazy from .fitting import fit_neurons


class EncoderEdit(VisionMlpMethod):
    """Rewrite two neurons of the vision encoder, so that they overwrite the patches that show the concept."""

    name = "encoder-edit"
    options_type = EncoderEditOptions
    uses_other_domains = True
    fits_on_every_process = True
    tunes_itself = True

    def check(self, recipe: Recipe, train: Split) -> None:
        self.resolve_options(recipe)
        validate_hold_out(train, self.name)

    def fit(self, job: Job) -> dict[str, Any]:
        return fit_neurons(job, self.resolve_options(job.recipe))


@hookimpl
def register_methods() -> list[type[VisionMlpMethod]]:
    return [EncoderEdit]
