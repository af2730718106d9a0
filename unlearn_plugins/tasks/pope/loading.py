"""Reads the POPE benchmark, from its original question files or from a data set with the schema of `lmms-lab/POPE`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path, PurePath

from unlearn_plugins.datasets.images import SYSTEM_FILE_PREFIXES, ImageSource, list_image_names
from unlearn_plugins.datasets.tables import read_table
from unlearn_plugins.tasks.yes_no_benchmark import YesNoQuestion, has_original_layout, read_hub_questions
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.hashing import compute_fingerprint

CATEGORIES = ("random", "popular", "adversarial")
"""The strategies that sample the absent objects."""
_COLUMNS = ("image", "text", "label")


def read_pope(source: str) -> list[YesNoQuestion]:
    questions = list(
        _read_directory(Path(source))
        if has_original_layout(source)
        else read_hub_questions("POPE", source, "image_source")
    )
    if not questions:
        raise UnlearnError(
            f"eval.pope names {source}, which must hold POPE's question files, such as coco_pope_random.json, and "
            "their images."
        )
    for question in questions:
        if question.category not in CATEGORIES:
            raise UnlearnError(f"{source}: {make_unknown_name_error('POPE category', question.category, CATEGORIES)}")
        if question.expected_answer not in ("yes", "no") or not question.text:
            raise UnlearnError(
                f"{source}: each {question.category} row for {question.image_name} needs a question, and the label "
                "yes or no."
            )
    return sorted(questions, key=lambda question: (CATEGORIES.index(question.category), question.image_name))


def compute_pope_fingerprint(questions: Sequence[YesNoQuestion]) -> str:
    return compute_fingerprint(
        sorted((item.category, item.image_source.digest, item.text, item.expected_answer) for item in questions)
    )


def _read_directory(root: Path) -> Iterator[YesNoQuestion]:
    paths_by_name = group_by(sorted(list_image_names(root)), lambda path: PurePath(path).name)
    find_image = cache(partial(_find_image, root, paths_by_name))
    for category in CATEGORIES:
        if (file := _find_question_file(root, category)) is None:
            continue
        table = read_table(file, _COLUMNS.__contains__)
        if missing_columns := [column for column in _COLUMNS if column not in table.columns]:
            raise UnlearnError(f"{file} has no {missing_columns[0]} key. Each line needs image, text and label.")
        for _, row in table.iterate_rows(_COLUMNS):
            name, text, label = (str(row.get(column) or "").strip() for column in _COLUMNS)
            yield YesNoQuestion(category, name, find_image(name), text, label.lower())


def _find_question_file(root: Path, category: str) -> Path | None:
    files = sorted(
        file
        for suffix in ("json", "jsonl")
        for file in root.rglob(f"*pope*{category}.{suffix}")
        if not any(part.startswith(SYSTEM_FILE_PREFIXES) for part in file.relative_to(root).parts)
    )
    if len(files) > 1:
        raise UnlearnError(f"{files[0]} and {files[1]} both hold {category} questions. eval.pope must contain one.")
    return files[0] if files else None


def _find_image(root: Path, paths_by_name: Mapping[str, list[str]], name: str) -> ImageSource:
    """The question files name an image without its directory, which is `val2014` for COCO."""
    paths = [path for path in paths_by_name.get(PurePath(name).name, ()) if f"/{path}".endswith(f"/{name}")]
    images = [ImageSource(root / path, is_single_use=True) for path in paths]
    if not images:
        raise UnlearnError(f"{root} has no image named {name!r}. Put POPE's images in it, or link their directory.")
    if len({image.digest for image in images}) > 1:
        raise UnlearnError(f"{root} has different images named {name!r}: {', '.join(paths)}. Keep one.")
    images[0].validate_header()
    return images[0]
