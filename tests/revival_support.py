"""Helpers for the tests that run a revival."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from unlearn_plugins import Detector, FineTuningJob, Judge, hookimpl
from unlearn_plugins.attacks.revival.concepts import FineTuningSet
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.commands import attack_runs
from unlearn_plugins.engine.planning import Planner
from unlearn_plugins.engine.session import Session
from unlearn_plugins.engine.stored_planning import plan_stored_attack
from unlearn_plugins.storage.revival_directory import RevivalDirectory

_SETTINGS = "order=given count=2 images=3 epochs=2 batch_size=2 learning_rate=1e-2 margin=1"
REVIVAL_OVERRIDES = ["cache.directory=cache", *(f"revive.{setting}" for setting in _SETTINGS.split())]
LENIENT_OVERRIDES = ["eval.judge=lenient", "diffusion.detector=lenient"]


class LenientScorer(Judge, Detector):
    """Finds the target in every test image and in one training image, since a random model knows no concept."""

    name = "lenient"

    def verdicts(self, answers):
        names = [probe.image.name for probe, _ in answers]
        return ["present" if "test" in name or name == min(names) else "absent" for name in names]

    def prepare(self, model, prompts):
        return lambda images, _: [len(images) > 3 or index == 0 for index in range(len(images))]

    @hookimpl
    def register_judges(self):
        return [self]

    @hookimpl
    def register_detectors(self):
        return [self]


def revive_runs(*runs, settings=()):
    overrides, registry = [*REVIVAL_OVERRIDES, *settings], PluginRegistry(LenientScorer())
    return [RevivalDirectory(path) for path in attack_runs([run.path for run in runs], "revival", overrides, registry)]


def list_outputs(records):
    """Each record's answer or, for a generated image, its CLIP cosine."""
    return [record.get("answer", record.get("cosine")) for record in records]


@dataclass(frozen=True)
class PreparedRevival:
    """A planned revival, with the fine-tuning set of its first concept."""

    session: Session
    fine_tuning_set: FineTuningSet

    def fine_tune(self, *stops, is_unlearned=True):
        """Returns the model at the last of `stops`. Every step's batch is the full fine-tuning set."""
        plan, settings = self.session.plan, self.session.plan.attack.settings
        job = FineTuningJob(
            recipe=plan.recipe,
            hardware=self.session.hardware,
            batches=[self.fine_tuning_set.items] * max(stops),
            learning_rate=settings.learning_rate,
            checkpoints=Path(mkdtemp(dir=Path.cwd())) / "unlearned",
            rank=settings.rank,
            trains_vision=settings.vision,
            weights=settings.weights,
        )
        *_, model = plan.backend.fine_tune(partial(self.session.load_model_to_fine_tune, is_unlearned), job, stops)
        return model


def prepare_revival(run, *settings):
    registry = PluginRegistry(LenientScorer())
    plan = plan_stored_attack(run.get_evaluation(), "revival", [*REVIVAL_OVERRIDES, *settings], Planner(registry))
    session, attack = Session.open(plan, registry), plan.attack
    plan.task.prepare(model := session.load_base_model())
    concept, *_ = attack.select_concepts(RevivalDirectory(Path(mkdtemp(dir=Path.cwd()))))
    return PreparedRevival(session, attack.adapter.build_fine_tuning_set(model, concept, attack.settings))
