"""One evaluation of a run: its recipe, its results and its answer files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml
from pydantic import ValidationError

from unlearn_plugins.config.loading import validate_settings
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.storage.documents import Document, read_document, read_records, write_document, write_files
from unlearn_plugins.storage.migrations import migrate_inputs, migrate_recipe, migrate_results
from unlearn_plugins.storage.schemas import FORMAT, Results
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import file_digest
from unlearn_plugins.utils.text_files import read_stored_json

RECIPE_FILE, INPUTS_FILE, RESULTS_FILE = "recipe.yaml", "inputs.json", "results.json"
EVALUATIONS_DIRECTORY = "evaluations"


@dataclass(frozen=True)
class EvaluationDirectory:
    """Evaluation 1 is the run directory itself. A finished evaluation is never modified."""

    run_path: Path
    number: int = 1

    @classmethod
    def from_path(cls, path: Path) -> EvaluationDirectory | None:
        """Recognises `RUN/evaluations/N`."""
        if path.parent.name == EVALUATIONS_DIRECTORY and path.name.isdecimal():
            return cls(path.parent.parent, int(path.name)) if (path.parent.parent / RESULTS_FILE).is_file() else None
        return None

    @property
    def path(self) -> Path:
        return self.run_path if self.number == 1 else self.run_path / EVALUATIONS_DIRECTORY / str(self.number)

    @property
    def is_finished(self) -> bool:
        return (self.path / RESULTS_FILE).is_file()

    @cached_property
    def results(self) -> Results:
        if not self.is_finished:
            raise UnlearnError(f"{self.path} is not a finished run: it has no {RESULTS_FILE}.")
        try:
            return Results.model_validate(read_document(self.path / RESULTS_FILE, self._migrate_results))
        except ValidationError as error:
            location = ".".join(map(str, error.errors()[0]["loc"]))
            raise UnlearnError(f"{self.path / RESULTS_FILE} is damaged: {location} is missing or invalid.") from error

    @cached_property
    def is_migrated(self) -> bool:
        """Whether the results of this finished evaluation are stored in an earlier format."""
        return bool(read_stored_json(self.path / RESULTS_FILE)["format"] != FORMAT)

    def compute_digest(self) -> str:
        """Identifies a finished evaluation, wherever its run has been moved."""
        return file_digest(self.path / RESULTS_FILE)

    def read_recipe(self) -> Recipe:
        if not (file := self.path / RECIPE_FILE).is_file():
            raise UnlearnError(f"{self.path} is not a run directory: it has no {RECIPE_FILE}.")
        try:
            return validate_settings(Recipe, migrate_recipe(yaml.load(file.read_bytes(), yaml.CSafeLoader)))
        except (yaml.YAMLError, UnlearnError) as error:
            raise UnlearnError(f"{file} is not a stored recipe that this version reads: {error}") from error

    def has_recipe(self, recipe: Recipe) -> bool:
        return (self.path / RECIPE_FILE).is_file() and _dump_recipe(self.read_recipe()) == _dump_recipe(recipe)

    def write_recipe(self, recipe: Recipe) -> None:
        """An equivalent file is kept, since the user may have put it there."""
        if not self.has_recipe(recipe):
            self.path.mkdir(parents=True, exist_ok=True)
            content = yaml.safe_dump(_dump_recipe(recipe), sort_keys=False, allow_unicode=True)
            write_bytes_atomically(self.path / RECIPE_FILE, content.encode())

    def read_records(self, name: str = "answers") -> list[Document]:
        return read_records(self.path / f"{name}.jsonl")

    def write(self, recipe: Recipe, results: Results, files: dict[str, bytes]) -> None:
        self.write_recipe(recipe)
        write_files(self.path, files)
        write_document(self.path / RESULTS_FILE, results.model_dump(mode="json"))  # Last: it marks completion.

    def _migrate_results(self, results: Document) -> Document:
        images = [path.relative_to(self.path).as_posix() for path in sorted(self.path.glob("images/*/*.jpg"))]
        return migrate_results(
            results, self.read_recipe(), read_document(self.path / INPUTS_FILE, migrate_inputs), images
        )


def _dump_recipe(recipe: Recipe) -> Document:
    unset_sections = {name for name in ("sae", "diffusion", "tune") if getattr(recipe, name) is None}
    return recipe.model_dump(mode="json", exclude={"output", "cache", "revive", *unset_sections})
