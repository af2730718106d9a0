"""The intermediate records that every data layout is parsed into, and the report of its errors."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unlearn_plugins.utils.errors import UnlearnError

Pairs = tuple[tuple[str, str], ...]

SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "validation"),
}


def find_split_level(paths: Sequence[Sequence[str]]) -> int | None:
    """Returns the first depth at which these lowercase paths have a train directory and a test or validation one."""
    for level in range(max(map(len, paths), default=0)):
        splits = {SPLIT_ALIASES[path[level]] for path in paths if len(path) > level and path[level] in SPLIT_ALIASES}
        if "train" in splits and len(splits) > 1:
            return level
    return None


class Entry(NamedTuple):
    """One label of one image. A field that the data does not provide is empty."""

    directory: Path
    name: str
    split: str
    domain: str
    concept: str
    subject: str = ""
    pairs: Pairs = ()
    content: Callable[[], bytes] | None = None


@dataclass
class ValidationReport:
    problems: list[str] = field(default_factory=list)
    """Errors, any of which prevents a run."""
    notes: list[str] = field(default_factory=list)
    _change_counts: Counter[str] = field(default_factory=Counter)
    _first_locations: dict[str, str] = field(default_factory=dict)

    def record_skipped(self, reason: str, name: str) -> None:
        self.count_change(f"Skipped {{}} {reason}", name)

    def count_change(self, template: str, location: str) -> None:
        """Aggregates all calls with one `template` into one note, whose first `{}` is replaced by the call count."""
        self._change_counts[template] += 1
        self._first_locations.setdefault(template, location)

    def clear_notes(self) -> None:
        self.notes.clear()
        self._change_counts.clear()

    def get_notes(self) -> list[str]:
        aggregated_notes = (
            f"{template.replace('{}', f'{count:,}', 1)}, starting with {self._first_locations[template]}."
            for template, count in self._change_counts.items()
        )
        return [*self.notes, *aggregated_notes]

    def raise_first_problem(self) -> None:
        if self.problems:
            remaining_count = len(self.problems) - 1
            raise UnlearnError(
                self.problems[0] + f" `unlearn data check` lists {remaining_count:,} more." * bool(remaining_count)
            )
