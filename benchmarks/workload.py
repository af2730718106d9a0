"""Writes a fitted run's training rows and questions, so that the baseline does the same work."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import cast

from unlearn_plugins import LossMethod
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.runtime.hardware import Hardware
from unlearn_plugins.tasks.concept_vqa.probes import make_probes
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.schedule import schedule_steps


def write_workload(
    plan: Plan, model: VisionLanguageModel, hardware: Hardware, directory: Path, *, with_questions: bool
) -> None:
    steps = schedule_steps(cast(LossMethod, plan.method).examples, plan.train, plan.recipe, model)
    rows = [
        {"image": str(example.image.path), "question": example.question, "answer": example.answer}
        for step in steps
        for sample in step
        for example in sample.values()
        if example.image
    ]
    probes = make_probes(plan.test, plan.recipe.eval) if with_questions else []
    workload = {
        "recipe": plan.recipe.model_dump(mode="json"),
        **asdict(hardware),
        "rows": rows,
        "steps": len(steps),
        "targets": json.loads((plan.directory.artifact / "adapter_config.json").read_text())["target_modules"],
        "questions": [[str(probe.image.path), probe.question, probe.max_tokens] for probe in probes],
    }
    (directory / "workload.json").write_text(json.dumps(workload))
