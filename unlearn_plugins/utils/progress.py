"""Progress bars."""

import sys

from tqdm import tqdm


def make_progress_bar(label: str | None, total: int, unit: str, completed_count: int = 0) -> tqdm:
    """Returns a bar on stderr, hidden if `label` is empty or no work remains. It refreshes rarely in a log file."""
    interval = 0.1 if sys.stderr.isatty() else 20
    return tqdm(
        desc=label,
        total=total,
        initial=completed_count,
        unit=unit,
        mininterval=interval,
        disable=not label or total == completed_count,
    )


def log_message(text: str) -> None:
    """Prints `text` to stderr without corrupting an active progress bar."""
    tqdm.write(text, file=sys.stderr)
