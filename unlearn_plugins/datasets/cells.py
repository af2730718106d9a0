"""Interprets table cells: missing values, and lists that a text format stores as strings."""

import ast
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import parse_json

_MISSING_MARKERS = frozenset(
    {"", "nan", "-nan", "<na>", "nat", "\\n", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan", "#n/a", "#na", "#n/a n/a"}
    | {"#value!", "#ref!", "#name?", "#null!", "#num!", "#div/0!", "#error!", "#spill!", "#calc!", "#nv", "#n/d"}
)
_MISSING_WORDS = frozenset(
    {
        "na",
        "n/a",
        "n.a.",
        "none",
        "null",
        "(null)",
        "nil",
        "undefined",
        "(blank)",
        "-",
        "--",
        "\u2013",
        "\u2014",
        "?",
        ".",
    }
)
_MAX_MARKER_LENGTH, _MAX_PYTHON_LITERAL_LENGTH = 32, 1_000_000
_QUOTED_ITEM = re.compile(r"""'([^']*)'|"([^"]*)\"""")
# NumPy prints an array of objects without commas. String literals are matched too, so that they are skipped.
_STRING_OR_OBJECT_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|(?<=\})\s+(?=\{)""")
_LOCALIZED_ERROR = re.compile(r"#(?:[¡¿]?[^\W\d_]{3,}(?:/0)?[!?]|[^\W\d_][/.][^\W\d_]\.?)")  # Such as #WERT! and #N/B.
_LIST_CONSTRUCTOR = re.compile(r'\A(?:c(?=\(")|set(?=\(\)))')  # R's c("hat", "cap"), and Python's empty set.
_UNQUOTED_LIST = re.compile(r"\{[^{}:]*\}|\([^(),]*,[^()]*\)")


def is_missing(cell: Any, *, is_free_text: bool = False) -> bool:
    """With `is_free_text`, words such as "None" are values, and only markers such as "#N/A" are missing."""
    if isinstance(cell, str):
        if len(cell) > _MAX_MARKER_LENGTH:
            return cell.isspace()
        marker = cell.strip().lower()
        is_ambiguous_marker = marker in _MISSING_WORDS or bool(cell.isupper() and _LOCALIZED_ERROR.fullmatch(marker))
        return marker in _MISSING_MARKERS or (is_ambiguous_marker and not is_free_text)
    return cell is None or cell == [] or (isinstance(cell, float) and math.isnan(cell))


def parse_list(cell: Any) -> list[Any]:
    """Returns the non-missing items of a list, a scalar, or a list serialized by JSON, Python, NumPy, R or SQL."""
    items = cell if isinstance(cell, list) else [cell]
    text = _LIST_CONSTRUCTOR.sub("", cell.strip()) if isinstance(cell, str) else ""
    if text[:1] + text[-1:] in ("[]", "()", "{}"):
        if not _QUOTED_ITEM.sub("", text[1:-1]).strip(", \n"):
            # Not `ast.literal_eval`, which would concatenate the items of NumPy's ['hat' 'banana'].
            items = [_parse_string(match[0]) for match in _QUOTED_ITEM.finditer(text)]
        elif text.startswith("[{"):
            items = parse_structure(text)
        elif text.startswith("[") or _UNQUOTED_LIST.fullmatch(text):
            items = [item.strip(" '\"") for item in text[1:-1].split(",")]
    return [item for item in items if not is_missing(item)]


def _parse_string(literal: str) -> str:
    return parse_structure(literal) if "\\" in literal else literal[1:-1]


def parse_structure(cell: Any) -> Any:
    """Decodes a string as JSON or, as pandas writes it to CSV, as a Python literal. Other values are unchanged."""
    if not isinstance(cell, str):
        return cell
    try:
        return parse_json(cell, f"the cell {cell[:60]!r}")
    except UnlearnError:
        if len(cell) <= _MAX_PYTHON_LITERAL_LENGTH:
            parser_errors = (MemoryError, RecursionError, SyntaxError, TypeError, ValueError)
            with suppress(*parser_errors), warnings.catch_warnings(action="error"):
                return ast.literal_eval(_STRING_OR_OBJECT_GAP.sub(lambda match: match[1] or ",", cell.strip()))
        raise
