"""The files of a run's fine-tuning and unlearning stages, and the list of its evaluations."""

import shutil
from pathlib import Path

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.storage.documents import Document, read_document, write_document
from unlearn_plugins.storage.evaluation_directory import (
    EVALUATIONS_DIRECTORY,
    INPUTS_FILE,
    RECIPE_FILE,
    RESULTS_FILE,
    EvaluationDirectory,
)
from unlearn_plugins.storage.integrity import compute_digests, validate_digests, validate_tensor_files
from unlearn_plugins.storage.migrations import migrate_inputs, migrate_training
from unlearn_plugins.utils.atomic_writing import flush_directory
from unlearn_plugins.utils.errors import UnlearnError

MODEL_CARD_FILE = "README.md"
_TRAINING_FILE = "training.json"
_RESTORE_ADVICE = "Restore it from a backup, or run the recipe again with another output."


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def artifact(self) -> Path:
        return self.path / "artifact"

    @property
    def partial_artifact(self) -> Path:
        return self.path / ".artifact.partial"

    @property
    def fine_tuning(self) -> Path:
        return self.path / "fine-tuning"

    @property
    def retain_models(self) -> Path:
        """It has a directory per trained retain model, since a later evaluation may use another."""
        return self.path / "retain-models"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def inputs_file(self) -> Path:
        return self.path / INPUTS_FILE

    @property
    def is_started(self) -> bool:
        """A directory of the user's may hold a recipe.yaml too."""
        return self.is_finished or (self.inputs_file.is_file() and (self.path / RECIPE_FILE).is_file())

    @property
    def is_fitted(self) -> bool:
        return self.is_finished or self.artifact.exists()

    @property
    def is_finished(self) -> bool:
        return EvaluationDirectory(self.path).is_finished

    def read_recipe(self) -> Recipe:
        """The recipe of the unlearning stage and of evaluation 1."""
        return EvaluationDirectory(self.path).read_recipe()

    def read_inputs(self) -> Document:
        return read_document(self.inputs_file, migrate_inputs)

    def read_training(self) -> Document:
        return read_document(self.path / _TRAINING_FILE, migrate_training)

    def list_evaluations(self) -> list[EvaluationDirectory]:
        """The finished ones, oldest first."""
        names = [file.parent.name for file in self.path.glob(f"{EVALUATIONS_DIRECTORY}/*/{RESULTS_FILE}")]
        numbers = sorted({1, *(int(name) for name in names if name.isdecimal())})
        return [EvaluationDirectory(self.path, number) for number in numbers] if self.is_finished else []

    def get_evaluation(self, number: int | None = None) -> EvaluationDirectory:
        """By default the latest."""
        evaluations = self.list_evaluations() or [EvaluationDirectory(self.path)]
        if number is None:
            return evaluations[-1]
        if number not in (numbers := [evaluation.number for evaluation in evaluations]):
            raise UnlearnError(f"{self.path} has no evaluation {number}. It has {', '.join(map(str, numbers))}.")
        return evaluations[numbers.index(number)]

    def get_next_evaluation(self) -> EvaluationDirectory:
        return EvaluationDirectory(self.path, self.get_evaluation().number + 1 if self.is_finished else 1)

    def start(self, recipe: Recipe, inputs: Document) -> None:
        """Until evaluation 1 is stored, its keys may change, so the recipe is written on every start."""
        if not self.is_finished:
            EvaluationDirectory(self.path).write_recipe(recipe)
        if not self.inputs_file.exists():
            write_document(self.inputs_file, inputs)

    def start_artifact(self) -> None:
        """Empties `partial_artifact`, which `finish_artifact` renames to `artifact`."""
        shutil.rmtree(self.partial_artifact, ignore_errors=True)
        self.partial_artifact.mkdir()

    def finish_artifact(self, training: Document) -> None:
        digests = {
            "artifact_digests": compute_digests(self.partial_artifact),
            "fine_tuning_digests": compute_digests(self.fine_tuning),
        }
        write_document(self.path / _TRAINING_FILE, training | digests)
        flush_directory(self.partial_artifact)
        self.partial_artifact.rename(self.artifact)

    def validate_artifact(self) -> None:
        if not self.is_fitted:
            raise UnlearnError(f"The run in {self.path} has not finished training.")
        if not self.artifact.is_dir():
            raise UnlearnError(f"{self.path} is damaged: {self.artifact.name}/ is missing. {_RESTORE_ADVICE}")
        training = self.read_training()
        validate_digests(self.artifact, training["artifact_digests"], _RESTORE_ADVICE)
        validate_digests(self.fine_tuning, training["fine_tuning_digests"], _RESTORE_ADVICE)
        if not training["artifact_digests"]:
            validate_tensor_files(self.artifact, _RESTORE_ADVICE)

    def validate_model_fingerprint(self, fingerprint: str, model: str) -> None:
        if fingerprint != self.read_inputs()["model"]:
            raise UnlearnError(f"The weights of {model} have changed since the run in {self.path}.")
