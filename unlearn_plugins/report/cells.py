"""A table of strings, which each output format escapes and renders."""

from dataclasses import dataclass, field

from unlearn_plugins.utils.terminal import to_single_line


@dataclass(frozen=True)
class Cell:
    text: str
    interval: tuple[str, str] | None = None
    is_best: bool = False
    label: str | None = None
    """Users' text, which each format must escape."""

    @property
    def label_suffix(self) -> str:
        return f" ({to_single_line(self.label)})" if self.label else ""

    @property
    def interval_suffix(self) -> str:
        return f" [{', '.join(self.interval)}]" if self.interval else ""


@dataclass(frozen=True)
class Grid:
    part: str
    title: str
    headings: list[str]
    is_text_column: list[bool]
    """By column index. The other columns are numeric."""
    sections: list[tuple[str, list[list[Cell]]]]
    note: str = ""
    legend: str = ""
    """Describes the metric columns. Each format prepends how it marks the best value."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """By the heading of a metric column. Only the HTML report shows them."""
