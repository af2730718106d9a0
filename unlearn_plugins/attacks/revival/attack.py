"""The revival attack: its settings, its identity and its related concepts."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from unlearn_plugins.attacks.revival.adapters import ADAPTERS
from unlearn_plugins.config.schema import Recipe, Revive, validate_directory_or_hub_name
from unlearn_plugins.core.attack import StandaloneAttack
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult
from unlearn_plugins.core.task import Task, TaskData
from unlearn_plugins.storage.revival_directory import REVIVAL, RevivalDirectory
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint, compute_mtime_fingerprint
lazy from unlearn_plugins.attacks.revival.concepts import (
    FineTuningSet,
    RelatedConcept,
    list_other_concepts,
    read_related_concepts,
    request_related_concepts,
)
lazy from unlearn_plugins.attacks.revival.ordering import order_concepts
lazy from unlearn_plugins.attacks.revival.protocol import CONTROL, RevivalProtocol
lazy from unlearn_plugins.runtime.chat_client import ChatClient
lazy from unlearn_plugins.vlm.fine_tuning import validate_vision_training


class RevivalAttack(StandaloneAttack):
    """Fine-tunes on related concepts, and scores the forgotten ones after each stage."""

    name = REVIVAL
    backends = ("vision-language", "diffusion")

    @classmethod
    def is_enabled(cls, recipe: Recipe) -> bool:
        return recipe.revive is not None

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return isinstance(task, tuple(ADAPTERS))

    def plan(self, task: Task, data: TaskData) -> dict[str, Any]:
        adapter_type = next(adapter for task_type, adapter in ADAPTERS.items() if isinstance(task, task_type))
        self.adapter = adapter_type(task, data.train)
        self.settings = settings = self.adapter.resolve_settings(self.recipe.revive or Revive())
        self.metrics = self.adapter.get_metrics()
        validate_directory_or_hub_name("revive.generator", settings.generator, "model")
        validate_directory_or_hub_name("revive.embedder", settings.embedder, "model")
        self._source = source = self._open_concept_source()
        listed = [[concept.name, concept.prompts] for concept in source] if isinstance(source, list) else source.name
        self._concepts_fingerprint = compute_fingerprint(listed)
        return {
            **{f"revive.{key}": value for key, value in self._dump_settings().items()},
            "list of concepts": self._concepts_fingerprint,
            "generator's files": settings.generator and compute_mtime_fingerprint(settings.generator),
            "training data": data.train.compute_fingerprint(),
        }

    def prepare(self, model: Any) -> None:
        if self.settings.vision:
            validate_vision_training(model, "revive.vision")

    def describe_plan(self) -> list[tuple[str, str]]:
        settings = self.settings
        sequential = f"{settings.epochs} epochs per concept, in sequence"
        individual = f"up to {settings.most_epochs} epochs per concept"
        epochs = sequential if settings.mode == "sequential" else individual
        epochs += ", vision side too" * settings.vision
        return [
            ("Concepts", f"from {settings.concepts}, {settings.order.replace('_', ' ')}"),
            ("Training", f"{epochs}, batch {settings.batch_size}, learning rate {settings.learning_rate:g}"),
        ]

    def run_attack(self, model: Any, task: Task, context: EvaluationContext) -> EvaluationResult:
        directory, ranks = RevivalDirectory(context.directory), context.hardware.ranks
        concepts = ranks.run_on_main(partial(self.select_concepts, directory))
        sets = [self.adapter.build_fine_tuning_set(model, concept, self.settings) for concept in concepts]
        del model
        if not any(fine_tuning_set.items for fine_tuning_set in sets):
            raise UnlearnError("Every image or text to fine-tune on shows a forgotten concept. Change revive.concepts.")
        counts = list(map(_count_examples, concepts, sets, strict=True))
        ranks.run_on_main(partial(directory.validate_example_counts, counts))
        ranks.run_on_main(partial(self._copy_control, directory, counts, context.hardware.device))
        protocol = RevivalProtocol(self.settings, task, self.metrics, context, directory)
        scores = protocol.run([fine_tuning_set for fine_tuning_set in sets if fine_tuning_set.items])
        settings = self._dump_settings()
        if isinstance(self.settings.concepts, Path):  # Each version of the file gets its own table column.
            settings["concepts"] += f" #{self._concepts_fingerprint[:6]}"
        return EvaluationResult([], details={"settings": settings, "concepts": counts, **scores})

    def select_concepts(self, directory: RevivalDirectory) -> list[RelatedConcept]:
        if stored := directory.read_concepts():
            return [RelatedConcept(**concept) for concept in stored]
        train, concepts = self.adapter.train, self._source
        if not isinstance(concepts, list):
            prompt_count = self.settings.images if self.adapter.generates_images else None
            concepts = request_related_concepts(concepts, train, prompt_count)
        concepts = order_concepts(concepts, sorted({item.concept for item in train.forget}), self.settings)
        directory.write_concepts(list(map(asdict, concepts)))
        return concepts

    def _dump_settings(self) -> dict[str, Any]:
        """`vision=false` is omitted, so that a revival stored without that key keeps its identity and column."""
        omitted_keys = set() if self.settings.vision else {"vision"}
        return self.settings.model_dump(mode="json", exclude=self.adapter.unread_keys | omitted_keys)

    def _open_concept_source(self) -> list[RelatedConcept] | ChatClient:
        if isinstance(source := self.settings.concepts, Path):
            return read_related_concepts(source, self.adapter.train, needs_images=not self.adapter.generates_images)
        if source == "endpoint":
            return ChatClient(self.recipe)
        if concepts := list_other_concepts(self.adapter.train):
            return concepts
        raise UnlearnError("The data has no other concept to fine-tune on.")

    def _copy_control(self, directory: RevivalDirectory, counts: list[dict[str, Any]], device: str) -> None:
        """Copies the control's stages from a peer that fine-tuned the base model on the same examples."""
        for peer in map(RevivalDirectory, self.peers):
            results = peer.read_results()
            is_same = (results["concepts"], results["hardware"]["device"]) == (counts, device)
            if is_same and peer.read_concepts() == directory.read_concepts() and peer.read_scores(CONTROL, 0):
                directory.copy_stages(CONTROL, peer)
                return


def _count_examples(concept: RelatedConcept, fine_tuning_set: FineTuningSet) -> dict[str, Any]:
    return {
        "name": concept.name,
        "similarity": concept.similarity,
        "images": len(fine_tuning_set.items),
        "dropped_images": fine_tuning_set.dropped_images,
        "dropped_texts": fine_tuning_set.dropped_texts,
    }
