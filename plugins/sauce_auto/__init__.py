from typing import Any

from unlearn_plugins import SaeMethod, UnlearnError, hookimpl
lazy from unlearn_plugins import Job, LatentEdit, Recipe, Split, Study, validate_hold_out

from .options import SauceAutoOptions
lazy from .calibration import calibrate_edit


class SauceAuto(SaeMethod):
    """Calibrated SAUCE: edit selective latents, only in images that show the concept, as hard as validation needs."""

    name = "sauce-auto"
    options_type = SauceAutoOptions
    uses_other_domains = True
    tunes_itself = True

    def check(self, recipe: Recipe, train: Split) -> None:
        self.resolve_options(recipe)
        if recipe.tiling:
            raise UnlearnError("sauce-auto gates whole images, so it needs tiling=false.")
        validate_hold_out(train, self.name)

    def choose(self, job: Job, study: Study) -> tuple[LatentEdit, dict[str, Any]]:
        return calibrate_edit(job, study, self.resolve_options(job.recipe))


@hookimpl
def register_methods() -> list[type[SaeMethod]]:
    return [SauceAuto]
