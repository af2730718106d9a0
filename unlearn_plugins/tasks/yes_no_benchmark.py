"""What MME and POPE have in common: yes/no questions about images, from a data set that an `eval.*` key names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unlearn_plugins.config.schema import Recipe, validate_directory_or_hub_name
from unlearn_plugins.core.task import Task
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.datasets.images import ImageSource
lazy from unlearn_plugins.datasets.questions import Question
lazy from unlearn_plugins.datasets.tables import is_saved_dataset, load_hub_dataset, wrap_dataset

Record = dict[str, Any]


@dataclass(frozen=True)
class YesNoQuestion:
    category: str
    image_name: str
    image_source: ImageSource
    text: str
    expected_answer: str
    """`yes` or `no`."""


class YesNoBenchmark(Task):
    """An additional task that `eval.NAME=SOURCE` enables."""

    @classmethod
    def is_enabled(cls, recipe: Recipe) -> bool:
        return bool(getattr(recipe.eval, cls.name)) or super().is_enabled(recipe)

    def read_source[Data](self, read: Callable[[str], Data]) -> Data:
        """Calls `read` with the value of `eval.NAME`, once for all runs of a command."""
        key = f"eval.{self.name}"
        if not (source := getattr(self.recipe.eval, self.name)):
            raise UnlearnError(f"The {self.name} task needs {key}: lmms-lab/{self.name.upper()} or a directory.")
        validate_directory_or_hub_name(key, source)
        return self.planning_context.get_cached_value((self.name, source), lambda: read(source))


def has_original_layout(source: str) -> bool:
    """Whether `source` is a directory that is not a copy of the Hub data set."""
    directory = Path(source)
    return directory.is_dir() and not (is_saved_dataset(directory) or any(directory.rglob("*.parquet")))


def read_hub_questions(benchmark: str, source: str, image_name_column: str) -> Iterator[YesNoQuestion]:
    """Reads the `test` split of a data set with the schema of `lmms-lab/BENCHMARK`. Images are read on demand."""
    key, columns = f"eval.{benchmark.lower()}", (image_name_column, "image", "question", "answer", "category")
    table = wrap_dataset(load_hub_dataset(key, source, split="test"), source, Path(source))
    if missing_columns := [column for column in columns if column not in table.columns]:
        raise UnlearnError(f"{key}={source} has no {missing_columns[0]} column, which the {benchmark} schema requires.")
    for location, row in table.iterate_rows(columns):
        if not callable(row["image"]):
            raise UnlearnError(f"{key}={source}, {location}: the image column has no embedded image.")
        name, text, answer, category = (str(row[column] or "") for column in columns if column != "image")
        image_source = ImageSource(Path(source, name), content=row["image"], is_single_use=True)
        yield YesNoQuestion(category, name, image_source, text.strip(), answer.strip().lower())


def generate_records(
    model: Any,
    questions: Sequence[YesNoQuestion],
    parse_answer: Callable[[str], str | None],
    *,
    max_tokens: int,
    images_per_batch: int,
    label: str,
) -> list[Record]:
    requests = [Question(question.image_source, question.text, max_tokens) for question in questions]
    return [
        {
            "image": question.image_name,
            "category": question.category,
            "prompt": question.text,
            "answer": reply.text,
            "correct": parse_answer(reply.text) == question.expected_answer,
        }
        for question, reply in zip(questions, model.generate(requests, images_per_batch, label), strict=True)
    ]
