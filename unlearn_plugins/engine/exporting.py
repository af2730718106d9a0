"""`unlearn export`: merges a run's artifact, checks the written model, adds its card and pushes it on request."""

import gc
from pathlib import Path

lazy import torch

from unlearn_plugins.core.export import ExpectedAnswer
from unlearn_plugins.core.method import Method
from unlearn_plugins.engine.inference import StoredModel
from unlearn_plugins.runtime.hub_upload import HubRepository
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.private_paths import remove_config_paths
from unlearn_plugins.storage.run_directory import MODEL_CARD_FILE
from unlearn_plugins.utils.atomic_writing import validate_empty_directory, write_directory_atomically
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.terminal import escape_control_characters
lazy from unlearn_plugins.engine.export_check import (
    describe_agreement,
    make_synthetic_questions,
    sample_stored_answers,
    validate_agreement,
)
lazy from unlearn_plugins.engine.stored_images import StoredImages
lazy from unlearn_plugins.report.collapse import find_collapse_reason
lazy from unlearn_plugins.report.model_card import CardSubject, render_model_card
lazy from unlearn_plugins.runtime.hardware import set_up_hardware

_UNCHECKED_NOTE = "The scores are the run's. The export's own outputs were not compared with them."


def export_run(
    stored: StoredModel,
    evaluation: EvaluationDirectory,
    target: Path,
    dtype: str | None,
    *,
    check: bool,
    push: str | None,
    public: bool,
) -> None:
    """The card and the check use `evaluation`. `target` is written only if the check passes."""
    exporter = _Exporter(stored, evaluation, dtype)
    validate_empty_directory(target)
    method = stored.get_verified_method()
    if public and push is None:
        raise UnlearnError("--public needs --push OWNER/NAME.")
    if repository := None if push is None else HubRepository(push, public):
        repository.validate_access()
    with write_directory_atomically(target) as staging:
        notes = exporter.write_model(method, staging)
        notes.append(
            exporter.check_model(staging) if check and stored.backend.supports_export_check else _UNCHECKED_NOTE
        )
        exporter.write_card(staging, notes)
        file_names = [path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()]
    print(escape_control_characters("\n".join([f"Exported to {target}.", *notes])))
    if repository:
        url = repository.upload_files(target, file_names)
        print(escape_control_characters(f"Pushed to {url}, which is {'public' if public else 'private'}."))


class _Exporter:
    """Each step loads its own model on the CPU and drops it, so that only one is in memory at a time."""

    def __init__(self, stored: StoredModel, evaluation: EvaluationDirectory, dtype: str | None) -> None:
        self._stored, self._evaluation, self._backend = stored, evaluation, stored.backend
        self._run_dtype = stored.run.get_evaluation(1).results.hardware["dtype"]
        self._dtype = stored.backend.get_export_dtype(dtype, self._run_dtype)
        self._is_quantized = False

    def write_model(self, method: type[Method], directory: Path) -> list[str]:
        """Returns notes for the model's users."""
        model = self._stored.load_base_model(device="cpu", dtype=self._run_dtype)
        self._is_quantized = getattr(model.network, "is_quantized", False)
        network = method.merge(model.network, self._stored.run.artifact, getattr(torch, self._dtype))
        self._backend.export_model(model, network, directory)
        remove_config_paths(directory)
        return [
            f"The weights are in {self._dtype}. Load them in that dtype: a lower one can round the forgetting away.",
            *self._backend.describe_export(model, self._stored.recipe),
        ]

    def check_model(self, directory: Path) -> str:
        """Raises if the model in `directory` behaves differently from the run's. Returns a note with the result."""
        recipe = self._evaluation.read_recipe()
        if "data" in self._stored.overridden_keys:
            recipe = recipe.model_copy(update={"data": self._stored.recipe.data})
        expected, reference = sample_stored_answers(self._evaluation, StoredImages(recipe)), "the run's stored answers"
        if not expected:
            gc.collect()  # A model is in reference cycles.
            expected = self._ask_unlearned_model()
            reference = "the run's model on synthetic images, since no stored question had its image"
        gc.collect()
        recipe = self._stored.recipe.model_copy(update={"device": "cpu", "dtype": self._dtype})
        is_full_precision = self._dtype == self._run_dtype == "float32" and not self._is_quantized
        answers = self._backend.compare_export(
            directory,
            recipe,
            set_up_hardware(recipe, single_process=True),
            expected,
            is_full_precision=is_full_precision,
        )
        validate_agreement(answers, is_full_precision=is_full_precision)
        return f"The export was checked against {reference}: {describe_agreement(answers)}."

    def write_card(self, directory: Path, notes: list[str]) -> None:
        backend, evaluation = self._backend, self._evaluation
        subject = CardSubject(
            is_adapter=False, library_name=backend.library_name, pipeline_tag=backend.pipeline_tag, notes=notes
        )
        training, collapse_reason = self._stored.run.read_training(), find_collapse_reason(evaluation)
        card = render_model_card(subject, evaluation.results, evaluation.read_recipe(), training, collapse_reason)
        (directory / MODEL_CARD_FILE).write_text(card, encoding="utf-8")

    def _ask_unlearned_model(self) -> list[ExpectedAnswer]:
        questions = make_synthetic_questions(self._evaluation)
        model = self._stored.load_unlearned_model(device="cpu", dtype=self._run_dtype)
        return list(map(ExpectedAnswer, questions, model.generate(questions, 1, "Asking the run's model"), strict=True))
