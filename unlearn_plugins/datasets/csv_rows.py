"""Parses delimited text as spreadsheets, pandas and text editors save it."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

MAX_CELL_LENGTH = 100_000_000
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINE_COUNT, _MAX_HEADER_LENGTH = 30, 100_000
_DELIMITER_HINT = re.compile(r'"?sep=."?[,;\t]*\s*', re.IGNORECASE)  # Excel reads it as the first line.
_IMAGE_REFERENCE = re.compile(r".+\.(?:jpe?g|png|webp|avif|gif|bmp|tiff?|hei[cf]|jfif|ppm)|[\w+/=]{100,}", re.I)


class Header(NamedTuple):
    line_number: int
    delimiter: str
    cells: list[str]
    title_line_numbers: list[int]


def find_header(text: str, is_known_column: Callable[[str], bool]) -> Header:
    """Returns the line and delimiter that give the highest count of known columns. Ties go to the earliest line."""
    lines = {
        line_number: line[:_MAX_HEADER_LENGTH]
        for line_number, line in enumerate(islice(_iterate_lines(text), _HEADER_SEARCH_LINE_COUNT), start=1)
        if line.strip(f'{_DELIMITERS}" \r\n') and not _DELIMITER_HINT.fullmatch(line)
    }
    candidates = [
        Header(line_number, delimiter, next(_create_reader(iter([line]), delimiter)), [])
        for line_number, line in lines.items()
        for delimiter in _DELIMITERS
    ]
    header = max(
        candidates,
        key=lambda header: (sum(map(is_known_column, header.cells)), -header.line_number, len(header.cells)),
        default=Header(1, ",", [], []),
    )
    header_lines = (line for line_number, line in lines.items() if line_number >= header.line_number)
    return header._replace(
        cells=next(_create_reader(header_lines, header.delimiter), []),  # A quoted heading may span lines.
        title_line_numbers=[line_number for line_number in lines if line_number < header.line_number],
    )


def parse_rows(text: str, header: Header, report_error: Callable[[str, str], None]) -> Iterator[tuple[str, list[str]]]:
    """Yields the location and cells of each non-blank row. `report_error` gets a malformed row's location and cause."""
    consumed_lines: list[str] = []
    is_exhausted = False

    def record_lines() -> Iterator[str]:
        nonlocal is_exhausted
        for line in islice(_iterate_lines(text), header.line_number - 1, None):
            consumed_lines.append(line)
            yield line
        is_exhausted = True

    line_number = header.line_number
    try:
        for cells in _create_reader(record_lines(), header.delimiter):
            location, is_header = f"line {line_number}", line_number == header.line_number
            try:
                if is_exhausted:
                    raise ValueError("a quotation mark is never closed.")
                cells = [cell.strip() for cell in _validate_quoting(cells, consumed_lines, line_number, header)]
                if any(cells[len(header.cells) :]):
                    raise ValueError(f"more cells than the header has. Quote cells that contain {header.delimiter!r}.")
            except ValueError as error:
                report_error(location, str(error))
            else:
                if any(cells) and not is_header:
                    yield location, cells
            line_number += len(consumed_lines)
            consumed_lines.clear()
    except csv.Error:
        cause = f"a quotation mark is never closed, or a cell is longer than {MAX_CELL_LENGTH:,} characters."
        report_error(f"line {line_number}", cause)


def _iterate_lines(text: str) -> Iterator[str]:
    """Yields lines without `io.StringIO`, which would copy `text` at four bytes per character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _create_reader(lines: Iterator[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))  # A base64 image is megabytes long.
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict)


def _validate_quoting(cells: list[str], lines: list[str], line_number: int, header: Header) -> list[str]:
    """Returns `cells` with any literal quotation marks restored. Raises `ValueError` for a stray one."""
    if '"' not in lines[0]:
        return cells
    is_well_formed = _is_well_formed(lines, header.delimiter)
    if len(lines) > 1 and (not is_well_formed or _contains_row(cells, header)):
        raise ValueError(
            f"a stray quotation mark joins lines {line_number} to {line_number + len(lines) - 1} into one row. "
            'Delete it, or quote the whole cell and write the mark as "".'
        )
    if is_well_formed:
        return cells
    literal_cells = [cell.strip() for cell in lines[0].split(header.delimiter)]
    if len(literal_cells) != len(cells):
        raise ValueError('text follows a closing quotation mark. Quote the whole cell, and write the mark as "".')
    return [
        cell if _is_well_formed([literal], header.delimiter) else literal
        for cell, literal in zip(cells, literal_cells, strict=True)
    ]


def _is_well_formed(lines: list[str], delimiter: str) -> bool:
    try:  # Spaces after a closing quotation mark are only padding.
        list(_create_reader((re.sub('" +', '"', line) for line in lines), delimiter, strict=True))
    except csv.Error:
        return False
    return True


def _contains_row(cells: list[str], header: Header) -> bool:
    """Detects two stray marks that form a valid multiline cell, by a row's delimiters and image or row number."""
    delimiter = re.escape(header.delimiter)
    return any(
        any(_IMAGE_REFERENCE.fullmatch(token.strip()) for token in re.split(f"[\n{delimiter}]", cell))
        or (cells[0].isdigit() and re.search(rf"\n\d+{delimiter}", cell))
        for cell in cells
        if "\n" in cell and cell.count(header.delimiter) >= len(header.cells) - 1
    )
