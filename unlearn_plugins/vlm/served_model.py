"""A vision-language model behind an OpenAI-compatible server. It generates text, and exposes no weights or logits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question, Reply
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.runtime.model_server import ModelServer, ServerRequest
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.preprocessing import load_model_image


@dataclass(frozen=True)
class ServedModel:
    """It holds none of the base model's weights. Any other member of `VisionLanguageModel` raises `UnlearnError`."""

    server: ModelServer
    processor: Any
    """The base model's, for counting tokens."""
    weights: str
    """The fingerprint of the base model, which results record."""
    revision: str | None
    ranks: Ranks
    has_weights: ClassVar[bool] = False

    @cached_property
    def supports_prefill(self) -> bool:
        """Every rank must read it."""
        return self.ranks.run_on_main(self.server.detect_prefill_support)

    @cached_property
    def supports_sampling(self) -> bool:
        """Every rank must read it."""
        return self.ranks.run_on_main(self.server.detect_sampling_support)

    def prepare(self, images: Iterable[ImageSource | None], label: str) -> None:
        """Does nothing, since the server encodes the images."""

    def generate(
        self, questions: Sequence[Question], images_per_batch: int = 1, label: str | None = None
    ) -> list[Reply]:
        """Return one reply per question. Every rank must call it, and the main one sends the requests."""
        if any(question.start for question in questions) and not self.supports_prefill:
            raise UnlearnError(
                f"{self.server.name} cannot continue a prefilled answer, which a task or an attack needs."
            )
        if any(question.temperature for question in questions) and not self.supports_sampling:
            raise UnlearnError(f"{self.server.name} ignores the temperature, which a task or an attack needs.")
        replies = self.ranks.run_on_main(lambda: self.server.request_replies(questions, _build_request, label))
        return [Reply(reply.text, reply.is_truncated) for reply in replies]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `copy` and `pickle` look up optional methods.
            raise AttributeError(name)
        raise UnlearnError(
            f"A task or an attack reads model.{name}, which a model behind a server does not have. Disable it, or "
            "score the weights with options.model=DIRECTORY and no options.url."
        )


def _build_request(question: Question) -> ServerRequest:
    image = load_model_image(question.image) if question.image else None
    return ServerRequest(
        image, question.text, question.max_tokens, question.start, question.history, question.temperature, question.seed
    )
