"""One plan in execution: its hardware, its models and the contexts that plugins receive."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate.utils import release_memory

from unlearn_plugins.core.evaluator import EvaluationContext
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.models import ModelLoader
from unlearn_plugins.engine.plan import ModelPlan
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.runtime.hardware import Hardware, set_up_hardware


@dataclass(frozen=True)
class Session[PlanType: ModelPlan]:
    plan: PlanType
    hardware: Hardware
    loader: ModelLoader
    registry: PluginRegistry

    @classmethod
    def open(cls, plan: PlanType, registry: PluginRegistry) -> Session[PlanType]:
        """For running single stages, outside a `Runner`."""
        return cls(plan, set_up_hardware(plan.recipe), ModelLoader(plan.backend), registry)

    @property
    def ranks(self) -> Ranks:
        return self.hardware.ranks

    def load_base_model(self) -> Any:
        """Not a collective call, so the caller must synchronize errors."""
        plan = self.plan
        model = self.loader.load_base_model(plan.recipe, self.hardware, plan.directory)
        return plan.backend.prepare_for_method(model, plan.method_type)

    def load_model_to_fit(self) -> Any:
        release_memory()  # Earlier copies are in reference cycles.
        with self.ranks.synchronize_errors():
            model = self.load_base_model()
        if self.hardware.is_partitioned:
            self.loader.release_model()
        return model

    def load_model_to_fine_tune(self, is_unlearned: bool) -> Any:
        plan = self.plan
        model = plan.backend.prepare_for_fine_tuning(self.load_base_model())
        if self.hardware.is_partitioned:
            self.loader.release_model()
        if not is_unlearned:
            return model
        return plan.backend.apply_artifact(
            model, plan.method_type, plan.recipe, plan.directory.artifact, for_training=True
        )

    def create_context(
        self,
        model_name: str,
        directory: Path,
        *,
        is_validation: bool = False,
        base_samples: Sequence[Any] | None = None,
    ) -> EvaluationContext:
        return EvaluationContext(
            recipe=self.plan.recipe,
            hardware=self.hardware,
            backend=self.plan.backend,
            train=self.plan.data.train,
            test=self.plan.test,
            model_name=model_name,
            load_model=self.load_model_to_fine_tune,
            directory=directory,
            is_validation=is_validation,
            base_samples=base_samples,
        )
