"""The part of `VisionLanguageModel` that batching, scoring and decoding depend on."""

from typing import Any, Protocol

from unlearn_plugins.vlm.chat import Chat
from unlearn_plugins.vlm.family import ModelFamily
from unlearn_plugins.vlm.features import Features


class ChatModel(Protocol):
    @property
    def network(self) -> Any: ...

    @property
    def processor(self) -> Any: ...

    @property
    def family(self) -> ModelFamily | None: ...

    @property
    def chat(self) -> Chat: ...

    @property
    def features(self) -> Features: ...
