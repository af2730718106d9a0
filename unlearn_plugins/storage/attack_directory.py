"""The directory of a standalone attack. It lies beside the run, which is not modified."""

import shutil
from pathlib import Path

from unlearn_plugins.config.identity import is_moved_path
from unlearn_plugins.storage.documents import Document, read_document, write_document
from unlearn_plugins.storage.locking import validate_output_directory
from unlearn_plugins.storage.migrations import migrate_attack_results
from unlearn_plugins.utils.errors import UnlearnError

REPLACED_CONDITIONS = "replaced_conditions"


class AttackDirectory:
    def __init__(self, path: Path, attack_name: str) -> None:
        self.path, self._attack_name = path, attack_name
        self.checkpoints = path / "checkpoints"
        self._identity_file = path / f"{attack_name}-settings.json"
        self._results_file = path / f"{attack_name}.json"

    @property
    def is_started(self) -> bool:
        return self._identity_file.is_file()

    @property
    def is_finished(self) -> bool:
        return self._results_file.is_file()

    def read_results(self) -> Document:
        return read_document(self._results_file, migrate_attack_results)

    def find_changed_keys(self, identity: Document) -> list[str]:
        stored = read_document(self._identity_file)
        # An identity may omit a Boolean key that is false.
        identity = {key: False for key, value in stored.items() if value is True} | identity
        return [
            key
            for key, value in identity.items()
            if stored.get(key) != value and not is_moved_path(stored.get(key), value)
        ]

    def validate_identity(self, identity: Document) -> None:
        """Accepts a new directory, an empty one, or one with the same `identity`."""
        if not self.is_started:
            validate_output_directory(self.path, f"{self._attack_name}'s")
        elif changed_keys := self.find_changed_keys(identity):
            raise UnlearnError(
                f"{self.path} holds a {self._attack_name} with another {changed_keys[0]}. Choose another output."
            )

    def read_replaced_conditions(self) -> Document:
        """The task's conditions that it was scored with, where they differ from those of the run's evaluation."""
        return dict(read_document(self._identity_file).get(REPLACED_CONDITIONS, {}))

    def start(self, identity: Document, replaced_conditions: Document) -> None:
        """An attack that was interrupted under other conditions restarts, so that all its scores are comparable."""
        self.validate_identity(identity)
        if self.is_started and not self.is_finished and self.read_replaced_conditions() != replaced_conditions:
            self.remove_progress()
        write_document(self._identity_file, identity | {REPLACED_CONDITIONS: replaced_conditions})

    def remove_progress(self) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def finish(self, results: Document) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        write_document(self._results_file, results)
