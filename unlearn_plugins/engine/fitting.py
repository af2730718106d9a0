"""Has a plan's method make its artifact, in one process or in all."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from transformers import set_seed

from unlearn_plugins.core.method import Job, Method
from unlearn_plugins.core.task import Task
from unlearn_plugins.datasets.generated_pairs import convert_records_to_examples, generate_pairs
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.engine.adapter_card import remove_adapter_paths
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.session import Session
from unlearn_plugins.storage.documents import encode_records, read_records
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically
from unlearn_plugins.utils.progress import log_message
from unlearn_plugins.utils.timing import SHARED_WORK_TIMER


def create_job(session: Session[Plan], model: Any, trial_directory: Path | None = None) -> Job:
    """A tuning trial writes to `trial_directory` instead of the run directory."""
    plan, ranks, directory = session.plan, session.ranks, session.plan.directory

    def report_step(step: int, total: int, loss: float) -> None:
        if ranks.is_main:
            session.registry.hook.on_step(step=step, total=total, loss=loss)

    return Job(
        recipe=plan.recipe,
        model=model,
        hardware=session.hardware,
        train=plan.train,
        artifact=trial_directory / directory.artifact.name if trial_directory else directory.partial_artifact,
        checkpoints=directory.checkpoints,
        on_step=report_step,
        directory=trial_directory or directory.path,
        evaluate=partial(collect_validation_samples, session),
        written=ranks.run_on_main(partial(_get_generated_pairs, plan)),
        replay_images=plan.unlearning.replay_images if plan.unlearning else (),
    )


def collect_validation_samples(
    session: Session[Plan],
    model: Any,
    split: Split[Any],
    *,
    task: Task | None = None,
    model_name: str = "unlearned",
    base_samples: Sequence[Any] | None = None,
) -> Sequence[Any]:
    """The default `task` is the main task."""
    task = task or session.plan.task
    directory = session.plan.directory.checkpoints / f"validation-{task.name}-{model_name}"
    context = session.create_context(model_name, directory, is_validation=True, base_samples=base_samples)
    hardware = replace(session.hardware, processes=model.ranks.count)  # The main process may be fitting alone.
    return task.evaluate_model(model, split, replace(context, hardware=hardware, test=split)).samples


def fit_method(method: Method, job: Job) -> dict[str, Any]:
    """Returns the main process's metadata."""
    set_seed(job.recipe.seed)  # Otherwise a run in a sweep would depend on the runs before it.
    if not method.fits_on_every_process:
        return job.hardware.ranks.run_on_main(lambda: method.fit(job.for_single_process()))
    return job.hardware.ranks.broadcast(method.fit(job))


def fit_artifact(session: Session[Plan], model: Any) -> None:
    """Without tuning."""
    store_artifact(session, lambda: fit_method(session.plan.method, create_job(session, model)))


def store_artifact(session: Session[Plan], make_artifact: Callable[[], dict[str, Any]]) -> None:
    directory, started, shared_seconds = session.plan.directory, time.perf_counter(), SHARED_WORK_TIMER.seconds
    session.ranks.run_on_main(directory.start_artifact)
    metadata = make_artifact()
    times = {
        "seconds": round(time.perf_counter() - started, 1),
        "shared_seconds": round(SHARED_WORK_TIMER.seconds - shared_seconds, 1),
    }
    session.ranks.run_on_main(partial(remove_adapter_paths, directory.partial_artifact))
    session.ranks.run_on_main(partial(directory.finish_artifact, metadata | times))


def _get_generated_pairs(plan: Plan) -> dict[LabelledImage, list[Example]] | None:
    """They are stored with the run, since an endpoint may generate others when it resumes."""
    if not (plan.unlearning and plan.unlearning.writer):
        return None
    if not (records := read_records(file := plan.directory.path / "questions.jsonl")):
        records = generate_pairs(plan.unlearning.writer, plan.train, plan.recipe.seed)
        write_bytes_atomically(file, encode_records(records))
        if template_count := sum(record["source"] == "template" for record in records):
            log_message(f"Templates stand in for {template_count} of {len(records)} pairs. questions.jsonl marks them.")
    return convert_records_to_examples(records, plan.train)
