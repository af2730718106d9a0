"""The options shared by methods that train a model to refuse."""

from pathlib import Path

from pydantic import Field

from unlearn_plugins.config.schema import Options
from unlearn_plugins.utils.text_files import data_file, read_lines


class RefusalOptions(Options):
    refusals: Path | None = Field(
        None, description="A file with one refusal per line, replacing the built-in refusals."
    )

    def read_refusals(self) -> list[str]:
        return read_lines(self.refusals or data_file("refusals.txt"))
