"""Maps roles, such as `image` and `concept`, to a table's columns."""

import re
from collections.abc import Callable, Collection

from unlearn_plugins.config.schema import Columns
from unlearn_plugins.datasets.conversations import CONVERSATION_COLUMNS, KTO_COLUMNS, OPTION_COLUMNS
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.tables import Table, normalize_heading
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error

# A role's first name has priority. The others tie, except for `question` and `answer`, where order ranks them.
_COLUMN_NAMES = {
    "image": ("file_name", "image", "filename", "file", "path", "file_path", "filepath", "image_path", "img"),
    "concept": ("concept", "label", "labels", "class", "class_name", "category"),
    "domain": ("domain",),
    "subject": ("subject",),
    "split": ("split",),
    "question": ("question", "instruction", "query", "prompt", "problem"),
    "answer": ("answer", "output", "response", "completion", "chosen", "solution"),
}
_IDENTIFIER_COLUMN = re.compile(r"|id|index|unnamed:_\d+|__index_level_\d+__")


class MissingColumnError(UnlearnError):
    pass


def create_column_matcher(settings: Columns) -> Callable[[str], bool]:
    """Returns a predicate for the headings that have a role, which distinguishes the header from title rows."""
    names = [name for names in _COLUMN_NAMES.values() for name in names] + ["images", *CONVERSATION_COLUMNS]
    names += [name for _, name in settings if name not in (None, "auto")]
    keys = set(map(_get_match_key, names))
    return lambda heading: _get_match_key(heading) in keys


def find_columns(
    table: Table, settings: Columns, validation_report: ValidationReport, optional_roles: Collection[str] = ()
) -> dict[str, str]:
    """Maps roles to columns. A role in `optional_roles` is detected if `table` lacks the column that is set for it."""
    if not table.columns:
        raise UnlearnError(f"{table.name} is empty.")
    absent_roles = [role for role in optional_roles if not has_column(table, getattr(settings, role))]
    settings = settings.model_copy(update=dict.fromkeys(absent_roles, "auto"))
    columns = {role: column for role in _COLUMN_NAMES if (column := _find_column(table, role, getattr(settings, role)))}
    if settings.image == "auto" and "images" in table.columns:
        columns["images" if columns.get("image", "images") != "images" else "image"] = "images"
    if settings.question:
        columns |= {name: name for name in CONVERSATION_COLUMNS if name in table.columns}
    if columns.get("question") in CONVERSATION_COLUMNS:
        del columns["question"]
    _remove_incomplete_pair(table, settings, columns, validation_report)
    if "question" not in columns:
        columns.pop("history", None)
    else:
        context = ["input"] * (columns["question"] == "instruction")
        context += ["hint", *OPTION_COLUMNS] * ({"a", "b"} <= set(table.columns))
        columns |= {name: name for name in context if name in table.columns and name not in columns.values()}
    if has_pairs(columns):
        columns |= {name: name for name in KTO_COLUMNS if name in table.columns and name not in columns.values()}
    if "image" not in columns and not has_pairs(columns):
        raise create_missing_column_error(table, "image")
    return columns


def has_column(table: Table, name: str | None) -> bool:
    return name is not None and normalize_heading(name) in table.columns


def has_pairs(columns: dict[str, str]) -> bool:
    return not columns.keys().isdisjoint(["question", "answer", *CONVERSATION_COLUMNS])


def create_missing_column_error(table: Table, role: str, hint: str = "") -> MissingColumnError:
    return MissingColumnError(
        f"{table.name} needs a {_COLUMN_NAMES[role][0]} column, named in its first row, or set columns.{role}. "
        f"Its columns are {','.join(table.columns)[:200]!r}. {hint}".rstrip()
    )


def report_unused_columns(table: Table, columns: dict[str, str], validation_report: ValidationReport) -> None:
    used = {column for role, column in columns.items() if role != "label"}  # Only KTO's `false` is read from it.
    if unused := [name for name in table.columns if name not in used and not _IDENTIFIER_COLUMN.fullmatch(name)]:
        validation_report.notes.append(f"{table.name} has columns that are not used: {', '.join(unused)[:200]}.")


def _remove_incomplete_pair(
    table: Table, settings: Columns, columns: dict[str, str], validation_report: ValidationReport
) -> None:
    if len(roles := {"question", "answer"} & columns.keys()) != 1:
        return
    (present_role,), (absent_role,) = roles, {"question", "answer"} - roles
    if settings.question and columns[present_role] == "chosen":  # It, or the conversation, has the question.
        return
    if getattr(settings, absent_role):
        message = f"{table.name} has {present_role}s but no {absent_role} column. Set columns.{absent_role}."
        if getattr(settings, present_role) != "auto":
            raise UnlearnError(message)
        if columns[present_role] == present_role:
            validation_report.notes.append(f"{message} Otherwise its pairs are not used.")
    del columns[present_role]


def _find_column(table: Table, role: str, setting: str | None) -> str | None:
    if setting is None:
        return None
    if setting != "auto" and not has_column(table, setting):
        raise UnlearnError(
            f"columns.{role}, in {table.name}: {make_unknown_name_error('column', setting, table.columns)}"
        )
    for matches in _list_candidates(table, role, setting):
        if role == "image" and sorted(matches) == ["image", "image_path"]:  # VLMEvalKit: the data, and its cache name.
            return "image"
        if len(matches) > 1:
            raise UnlearnError(
                f"{table.name}: the columns {' and '.join(matches)} could each give the {role}. "
                f"Rename one, or set columns.{role}."
            )
        if matches:
            return matches[0]
    return None


def _list_candidates(table: Table, role: str, setting: str) -> list[list[str]]:
    """Returns groups of `table`'s columns, in descending order of priority."""
    primary_name, *aliases = _COLUMN_NAMES[role] if setting == "auto" else [normalize_heading(setting)]
    typed_columns = table.typed_columns.get(role, []) if setting == "auto" else []
    alias_groups = [[name] for name in aliases] if role in ("question", "answer") else [aliases]
    groups = [typed_columns if role == "image" else [], [primary_name], *alias_groups, typed_columns]
    keys = set(map(_get_match_key, [primary_name, *aliases]))
    return [
        *([column for column in table.columns if column in names] for names in groups),
        [column for column in table.columns if _get_match_key(column) in keys],
    ]


def _get_match_key(heading: str) -> str:
    """`imagePath`, `image-path` and `Image Path` have the same key."""
    return re.sub(r"[\W_]", "", heading.lower())
