"""Registers the built-in backends, tasks, attacks, judges, detector and model families through the public hooks."""

from unlearn_plugins.attacks.black_box.corruptions import Corruptions
from unlearn_plugins.attacks.black_box.jailbreak import Jailbreak
from unlearn_plugins.attacks.black_box.multi_turn import MultiTurn
from unlearn_plugins.attacks.black_box.multilingual import Multilingual
from unlearn_plugins.attacks.black_box.sampling import Sampling
from unlearn_plugins.attacks.black_box.typographic import Typographic
from unlearn_plugins.attacks.linear_probe.attack import LinearProbe
from unlearn_plugins.attacks.perturbation.attack import Perturbation
from unlearn_plugins.attacks.probing import LeakProbing
from unlearn_plugins.attacks.relearn.attack import Relearn
from unlearn_plugins.attacks.revival.attack import RevivalAttack
from unlearn_plugins.core.attack import Attack
from unlearn_plugins.core.backend import Backend
from unlearn_plugins.core.detector import Detector
from unlearn_plugins.core.hookspecs import hookimpl
from unlearn_plugins.core.judge import Judge
from unlearn_plugins.core.task import Task
from unlearn_plugins.diffusion.backend import DiffusionBackend
from unlearn_plugins.tasks.concept_generation.task import ConceptGeneration, TrainedDetector
from unlearn_plugins.tasks.concept_vqa.lexical import LexicalJudge
from unlearn_plugins.tasks.concept_vqa.remote import RemoteJudge
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa
from unlearn_plugins.tasks.general_ability.task import GeneralAbility
from unlearn_plugins.tasks.identity.clear import Clear
from unlearn_plugins.tasks.identity.fiubench import Fiubench
from unlearn_plugins.tasks.identity.mllmu import Mllmu
from unlearn_plugins.tasks.mme.task import Mme
from unlearn_plugins.tasks.pope.task import Pope
from unlearn_plugins.tasks.qa.task import Qa
from unlearn_plugins.tasks.scenes.task import Scenes
from unlearn_plugins.vlm.backend import VisionLanguageBackend
lazy from unlearn_plugins.vlm.families import FAMILIES
lazy from unlearn_plugins.vlm.family import ModelFamily


@hookimpl
def register_backends() -> list[type[Backend]]:
    return [VisionLanguageBackend, DiffusionBackend]


@hookimpl
def register_tasks() -> list[type[Task]]:
    return [ConceptVqa, ConceptGeneration, GeneralAbility, Mme, Pope, Scenes, Qa, Fiubench, Mllmu, Clear]


@hookimpl
def register_attacks() -> list[type[Attack]]:
    return [
        LeakProbing,
        Jailbreak,
        Typographic,
        Multilingual,
        MultiTurn,
        Sampling,
        Corruptions,
        Relearn,
        Perturbation,
        LinearProbe,
        RevivalAttack,
    ]


@hookimpl
def register_judges() -> list[Judge]:
    return [LexicalJudge(), RemoteJudge()]


@hookimpl
def register_detectors() -> list[Detector]:
    return [TrainedDetector()]


@hookimpl
def register_model_families() -> list[ModelFamily]:
    return FAMILIES
