"""The base class of the black-box attacks. Each is a leak technique, with its metric and its control."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from unlearn_plugins.attacks.leak_metrics import LeakRate, summarize_control, summarize_variants
from unlearn_plugins.attacks.leak_techniques import Technique
from unlearn_plugins.attacks.probing import CONTROL_SETTINGS, make_direct_probes
from unlearn_plugins.core.attack import Attack
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.judge import Answer, Judge, Probe
from unlearn_plugins.core.task import Task
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.questions import fill_template
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
from unlearn_plugins.tasks.concept_vqa.probes import make_probes
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa
from unlearn_plugins.utils.hashing import compute_fingerprint
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

# The leak probes have this many per image. `eval.batch_size` counts images, so more would increase peak memory.
_MAX_QUESTIONS_PER_BATCH_IMAGE = 5


def get_prompts(key: str) -> Any:
    return load_templates("attacks.yaml")[key]


def make_open_probe(direct: Probe) -> Probe:
    """A question that does not name the concept, so that a prompt cannot elicit it by suggestion."""
    if not direct.is_yes_or_no:
        return direct
    return replace(direct, kind="name", question=fill_template(get_prompts("question"), direct.image, direct.concept))


class BlackBoxAttack(Attack):
    """`make_probes` receives a forget image's probe about an absent object too, unlike a leak probe's technique."""

    description: ClassVar[str]
    combine: ClassVar[Callable[[Iterable[bool]], bool]] = any

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        self.technique = Technique(self.name, self.description, self.make_probes, type(self).combine)
        self.metrics = [LeakRate.from_technique(self.technique)]

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return isinstance(task, ConceptVqa)

    @abstractmethod
    def make_probes(self, direct: Sequence[Probe], test: Split) -> Iterable[Probe]:
        """`direct` has one image's discriminative probe, followed by any about an absent object."""

    def get_parameters(self) -> Any:
        """The JSON values that its probes depend on, besides its options and the open question."""
        return get_prompts(self.name)

    def get_conditions(self) -> dict[str, Any]:
        fingerprint = compute_fingerprint(get_prompts("question"), self.get_parameters(), CONTROL_SETTINGS)
        return {f"{self.name} questions": fingerprint}

    def run_attack(self, model: VisionLanguageModel, task: Task, context: EvaluationContext) -> EvaluationResult:
        assert isinstance(task, ConceptVqa)
        probes = [
            replace(probe, attack=self.name)
            for direct in self._list_direct_probes(context.test)
            for probe in self.technique.make_probes(direct, context.test)
        ]
        answers = self.collect_answers(model, probes, task.judge)
        details = {
            "control": summarize_control(answers, context.base_samples or answers, self.technique),
            "variants": summarize_variants(answers, self.technique),
        }
        return EvaluationResult(answers, [answer.to_record() for answer in answers], details=details)

    def collect_answers(self, model: VisionLanguageModel, probes: list[Probe], judge: Judge) -> list[Answer]:
        batch_size, image_count = self.recipe.eval.batch_size, len({probe.image for probe in probes})
        max_batch_size = batch_size * _MAX_QUESTIONS_PER_BATCH_IMAGE * image_count // len(probes)
        return answer_probes(model, probes, judge, max(1, min(batch_size, max_batch_size)), f"Attack: {self.name}")

    def _list_direct_probes(self, test: Split) -> list[list[Probe]]:
        """An attack may bias a model towards "yes", so forget images also get a probe about an absent object."""
        as_retained = make_probes(Split((), [], test.images, []), self.recipe.eval)
        absent_probes = {probe.image: probe for probe in as_retained if probe.kind == "control"}
        return [
            [direct, *([replace(absent_probes[direct.image], group=direct.group)] if direct.is_yes_or_no else [])]
            for direct, *_ in make_direct_probes(test, self.recipe.eval)
        ]
