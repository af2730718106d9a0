"""Prints untrusted text without interpreting markup or control characters."""

from rich.console import Console
from rich.table import Table


def get_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def escape_control_characters(text: str) -> str:
    """Escapes the control characters that a terminal would interpret."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character in "\n\t" else ascii(character)[1:-1] for character in text
    )


def to_single_line(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))


def print_table(table: Table) -> None:
    """Prints `table` at its full width, since rich would truncate numbers to fit a narrow terminal."""
    console = get_console()
    console.width = max(console.width, console.measure(table, options=console.options.update_width(10_000)).maximum)
    console.print(table)


def print_labelled_line(label: str, text: str) -> None:
    get_console().print(escape_control_characters(f"{label:9} {text}"), soft_wrap=True)
