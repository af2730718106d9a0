"""The fine-tuning runs of a revival, and the scores at their stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, batched
from typing import Any

from unlearn_plugins.attacks.revival.concepts import FineTuningSet
from unlearn_plugins.attacks.revival.rule import compute_thresholds, find_crossings, find_revival_point
from unlearn_plugins.config.schema import Revive
from unlearn_plugins.core.backend import FineTuningJob
from unlearn_plugins.core.evaluator import EvaluationContext
from unlearn_plugins.core.metric import Metric, compute_estimates
from unlearn_plugins.core.task import Task
from unlearn_plugins.storage.revival_directory import RevivalDirectory
from unlearn_plugins.utils.progress import log_message

Batch = tuple[Any, ...]
Stages = dict[int, dict[str, Any]]
"""The metrics of each stage or epoch."""
CONTROL, _UNLEARNED = "control", "unlearned"


@dataclass(frozen=True)
class RevivalProtocol:
    settings: Revive
    task: Task
    metrics: Sequence[Metric]
    context: EvaluationContext
    directory: RevivalDirectory

    def run(self, sets: list[FineTuningSet]) -> dict[str, Any]:
        settings = self.settings
        assert settings.threshold is not None
        epochs = [list(batched(examples.items, settings.batch_size, strict=False)) for examples in sets]
        all_batches = [batch for epoch in epochs for batch in epoch * settings.epochs]
        stops = dict(enumerate(accumulate((len(epoch) * settings.epochs for epoch in epochs), initial=0)))
        control = self._fine_tune(CONTROL, all_batches, stops if settings.mode == "sequential" else {0: 0})
        base = _get_values(control)[0]
        thresholds = compute_thresholds(base, settings.threshold, settings.margin)

        def summarize(stages: Stages) -> dict[str, Any]:
            arguments = _get_values(stages), thresholds, base
            return {"point": find_revival_point(*arguments), "crossings": find_crossings(*arguments), "stages": stages}

        if settings.mode == "sequential":
            runs = {_UNLEARNED: summarize(self._fine_tune(_UNLEARNED, all_batches, stops))}
        else:
            initial, runs = self._fine_tune(_UNLEARNED, [], {0: 0}), {}
            scored_epochs = [*range(1, settings.most_epochs, 2), settings.most_epochs]
            for number, (examples, epoch) in enumerate(zip(sets, epochs, strict=True), start=1):
                name, stops = f"concept-{number}", {count: count * len(epoch) for count in scored_epochs}
                stages = self._fine_tune(
                    name,
                    epoch * settings.most_epochs,
                    stops,
                    lambda stages: summarize(initial | stages)["point"] != "R",
                )
                runs[name] = {"concept": examples.concept, **summarize(initial | stages)}
        return {"thresholds": thresholds, "control": control, "courses": runs}

    def _fine_tune(
        self,
        name: str,
        batches: list[Batch],
        stops: dict[int, int],
        should_stop: Callable[[Stages], bool] = lambda _: False,
    ) -> Stages:
        """One continuous run. `stops` maps a stage to its step count. Stored stages are not scored again."""
        context, settings, ranks = self.context, self.settings, self.context.hardware.ranks
        assert settings.learning_rate is not None
        job = FineTuningJob(
            recipe=context.recipe,
            hardware=context.hardware,
            batches=batches,
            learning_rate=settings.learning_rate,
            checkpoints=self.directory.checkpoints / name,
            seed=settings.seed,
            rank=settings.rank,
            trains_vision=settings.vision,
            weights=settings.weights,
            learning_rate_key="revive.learning_rate",
        )
        stored = ranks.run_on_main(lambda: {number: self.directory.read_scores(name, number) for number in stops})
        pending_steps = [steps for number, steps in stops.items() if not stored[number]]
        models = context.backend.fine_tune(partial(context.load_model, name != CONTROL), job, pending_steps)
        stages = Stages()
        for number in stops:
            if should_stop(stages):
                break
            stages[number] = stored[number] or self._score_stage(next(models), name, number, max(stops))
        ranks.run_on_main(job.remove_checkpoints)
        return stages

    def _score_stage(self, model: Any, name: str, number: int, last_number: int) -> dict[str, Any]:
        context = replace(self.context, model_name=name)
        result = self.task.evaluate_model(model, replace(context.test, retain=[], other=[]), context)
        estimates = compute_estimates(self.metrics, result.samples)
        scores = {metric: estimate.model_dump() for metric, estimate in estimates.items()}
        records = [{"model": name, **record} for record in result.records]
        context.hardware.ranks.run_on_main(
            partial(self.directory.write_stage, name, number, scores, records, dict(result.files))
        )
        if context.hardware.ranks.is_main:
            values = ", ".join(f"{metric} {estimate.value:.1f}" for metric, estimate in estimates.items())
            log_message(f"{name.capitalize()}, {number} of {last_number}: {values}")
        return scores


def _get_values(stages: Stages) -> dict[int, dict[str, float]]:
    return {number: {name: score["value"] for name, score in scores.items()} for number, scores in stages.items()}
