"""Reads the MME benchmark, from its original directories or from a data set with the schema of `lmms-lab/MME`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unlearn_plugins.datasets.images import ImageSource, list_image_names
from unlearn_plugins.tasks.yes_no_benchmark import YesNoQuestion, has_original_layout, read_hub_questions
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.utils.text_files import read_text

PERCEPTION = ("existence", "count", "position", "color", "posters", "celebrity", "scene", "landmark", "artwork", "OCR")
COGNITION = ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning")
CATEGORIES = PERCEPTION + COGNITION


@dataclass(frozen=True)
class MmeImage:
    category: str
    name: str
    image_source: ImageSource
    questions: dict[str, str]
    """Maps each of the image's two questions to its expected answer."""


def read_mme(source: str) -> list[MmeImage]:
    images: dict[tuple[str, str], MmeImage] = {}
    for question in (
        _read_directories(Path(source))
        if has_original_layout(source)
        else read_hub_questions("MME", source, "question_id")
    ):
        category, name = question.category, question.image_name
        if category not in CATEGORIES:
            raise UnlearnError(f"{source}: {make_unknown_name_error('MME category', category, CATEGORIES)}")
        if question.expected_answer not in ("yes", "no") or not question.text:
            raise UnlearnError(f"{source}: each line for {name} must be a question, a tab, and Yes or No.")
        image = images.setdefault((category, name), MmeImage(category, name, question.image_source, {}))
        image.questions[question.text] = question.expected_answer
    if not images:
        raise UnlearnError(
            f"eval.mme names {source}, which must hold MME's category directories, such as existence and count."
        )
    for image in images.values():
        if len(image.questions) != 2:
            raise UnlearnError(f"{source}: {image.name} has {len(image.questions)} questions. MME has two per image.")
    return sorted(images.values(), key=lambda image: (CATEGORIES.index(image.category), image.name))


def compute_mme_fingerprint(images: list[MmeImage]) -> str:
    return compute_fingerprint(
        sorted((image.category, image.image_source.digest, sorted(image.questions.items())) for image in images)
    )


def _read_directories(root: Path) -> Iterator[YesNoQuestion]:
    for category in CATEGORIES:
        image_directory = question_directory = root / category
        if (image_directory / "images").is_dir():
            image_directory, question_directory = (
                image_directory / "images",
                question_directory / "questions_answers_YN",
            )
        names_by_stem = {Path(name).stem: name for name in list_image_names(image_directory) if "/" not in name}
        for question_file in sorted(question_directory.glob("[!.]*.txt")):
            if question_file.stem not in names_by_stem:  # The release omits some categories' images.
                raise UnlearnError(f"{question_file} has no image of the same name in {image_directory}.")
            file_name = names_by_stem[question_file.stem]
            image_source = ImageSource(image_directory / file_name, is_single_use=True)
            image_source.validate_header()
            for line in _read_question_lines(question_file):
                text, _, answer = map(str.strip, line.strip().rpartition("\t"))
                yield YesNoQuestion(category, f"{category}/{file_name}", image_source, text, answer.lower())


def _read_question_lines(path: Path) -> list[str]:
    if lines := [line for line in read_text(path).splitlines() if line.strip()]:
        return lines
    raise UnlearnError(f"{path} is empty. It needs its image's two questions.")
