"""The concepts and per-stage scores of a revival."""

import shutil
from pathlib import Path

from unlearn_plugins.storage.attack_directory import AttackDirectory
from unlearn_plugins.storage.documents import (
    Document,
    encode_records,
    read_document,
    read_records,
    write_document,
    write_files,
)
from unlearn_plugins.utils.atomic_writing import write_directory_atomically
from unlearn_plugins.utils.errors import UnlearnError

REVIVAL = "revival"


class RevivalDirectory(AttackDirectory):
    """A `run_name` is that of one fine-tuning run: `control`, `unlearned` or `concept-K`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, REVIVAL)
        self._concepts_file = path / "concepts.json"

    def read_concepts(self) -> list[Document]:
        """They are stored because an endpoint may suggest others when the revival resumes."""
        return read_document(self._concepts_file)["concepts"] if self._concepts_file.exists() else []

    def write_concepts(self, concepts: list[Document]) -> None:
        write_document(self._concepts_file, {"concepts": concepts})

    def validate_example_counts(self, counts: list[Document]) -> None:
        """Images are screened again on resuming. Other `counts` would shift the stages under the checkpoint."""
        if not (file := self.checkpoints / "lessons.json").exists():
            self.checkpoints.mkdir(exist_ok=True)
            write_document(file, {"counts": counts})
        if read_document(file)["counts"] != counts:
            raise UnlearnError(f"{self.path} began with other images to fine-tune on. Choose another output.")

    def remove_progress(self) -> None:
        """The concepts are kept, since they do not depend on the judge."""
        super().remove_progress()
        for pattern in ("control/", "unlearned/", "concept-[0-9]*/"):
            for path in list(self.path.glob(pattern)):
                shutil.rmtree(path)

    def get_stage_path(self, run_name: str, number: int) -> Path:
        return self.path / run_name / str(number)

    def read_scores(self, run_name: str, number: int) -> Document | None:
        file = self.get_stage_path(run_name, number) / "scores.json"
        return read_document(file)["metrics"] if file.exists() else None

    def read_answers(self, run_name: str, number: int) -> list[Document]:
        return read_records(self.get_stage_path(run_name, number) / "answers.jsonl")

    def write_stage(
        self, run_name: str, number: int, metrics: Document, answers: list[Document], files: dict[str, bytes]
    ) -> None:
        with write_directory_atomically(self.get_stage_path(run_name, number)) as directory:
            write_files(directory, files | {"answers.jsonl": encode_records(answers)})
            write_document(directory / "scores.json", {"metrics": metrics})

    def copy_stages(self, run_name: str, source: RevivalDirectory) -> None:
        """Replaces this revival's stages of `run_name` with the finished ones of `source`."""
        shutil.rmtree(self.path / run_name, ignore_errors=True)
        with write_directory_atomically(self.path / run_name) as directory:
            shutil.copytree(source.path / run_name, directory, dirs_exist_ok=True)
