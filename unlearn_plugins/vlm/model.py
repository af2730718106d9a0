"""A loaded vision-language model, with the keys of its cached features and replies."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import transformers
from peft import PeftModel
from torch import Tensor

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Example, Question, Reply
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.vlm.activations import Activations
from unlearn_plugins.vlm.block import BlockOutput, VisionBlock
from unlearn_plugins.vlm.chat import Chat
from unlearn_plugins.vlm.family import ModelFamily
from unlearn_plugins.vlm.features import Features, FrozenParts
from unlearn_plugins.vlm.likelihoods import IndexedExample, TokenPredictions, map_shards, reduce_scores
from unlearn_plugins.vlm.plain import validate_images
from unlearn_plugins.vlm.quantization import QUANTIZATION_SCHEME, quantize_temporarily
from unlearn_plugins.vlm.replies import QuestionGroup, generate_replies
from unlearn_plugins.vlm.scoring import Scores, score_examples
from unlearn_plugins.vlm.state import ModelState
from unlearn_plugins.vlm.vision_mlp import VisionMlp

_CACHE_FORMAT = 3  # Increment it when image loading, the chat encoding or an entry's layout changes.


def unwrap_peft_model(network: Any) -> Any:
    """Return the Transformers model inside any PEFT wrapper. Its adapter layers remain attached."""
    return network.get_base_model() if isinstance(network, PeftModel) else network


@dataclass(frozen=True)
class VisionLanguageModel:
    network: Any
    """The Transformers model."""
    processor: Any
    family: ModelFamily | None
    """None selects the plain path."""
    chat: Chat
    weights: str
    """A fingerprint of the base model's weight files and config."""
    revision: str | None
    """The Hub commit, or None for a local directory."""
    cache: DiskCache | None
    ranks: Ranks
    state: ModelState = field(default_factory=ModelState)
    frozen_parts: FrozenParts = FrozenParts.ALL
    encoder: Any = None
    """A copy of the vision modules, which encodes images while `network` trains."""
    activations: Activations | None = None
    has_weights: ClassVar[bool] = True
    """False for a `ServedModel`, which has only `generate`, `prepare`, `processor` and `ranks`."""
    supports_prefill: ClassVar[bool] = True
    """Whether `generate` accepts a question with a `start`. Not every server does."""
    supports_sampling: ClassVar[bool] = True
    """Whether `generate` accepts a question with a `temperature`. Not every server does."""

    @property
    def modules(self) -> Any:
        return self.network

    @property
    def language_model(self) -> Any:
        return self.network.get_submodule(self.family.language_model) if self.family else self.network.get_decoder()

    @cached_property
    def features(self) -> Features:
        if self.family is None:
            raise AttributeError("A model on the plain path has no cached features.")
        network = self.network if self.encoder is None else self.encoder
        return Features(
            network=network,
            processor=self.processor,
            family=self.family,
            get_encoder_key=self._get_encoder_key,
            cache=None if self.state.temporary_edit else self.cache,
            frozen_parts=self.frozen_parts,
            activations=self.activations and self.activations.bind_network(network),
            temporary_edit=self.state.temporary_edit,
        )

    def prepare(self, images: Iterable[ImageSource | None], label: str) -> None:
        """Encode the `images` that are not cached yet, skipping None. Every rank must call it."""
        sources = list(filter(None, images))
        self.prepare_activations(sources, label)
        if self.family:
            self.features.prepare(sources, label, self.ranks)
        else:
            validate_images(self, sources)

    def prepare_activations(self, images: Iterable[ImageSource], label: str) -> None:
        if self.activations:
            self.activations.prepare(images, label, self.ranks)

    def with_activations(self, layer: int) -> VisionLanguageModel:
        """Return a copy that caches the output of vision block `layer`."""
        block = VisionBlock(self.network, self.family, layer)
        return replace(self, activations=Activations(block, self.processor, self._base_encoder_key, self.cache))

    def with_vision_mlp(self) -> VisionLanguageModel:
        """Return a copy whose `activations` is a `VisionMlp`."""
        mlp = VisionMlp(self.network, self.family, self.processor, self._base_encoder_key, self.cache)
        return replace(self, activations=mlp)

    def with_state(self, **changes: Any) -> VisionLanguageModel:
        """Return a copy with these fields of `ModelState` replaced."""
        return replace(self, state=replace(self.state, **changes))

    def edited(self, network: Any, vision_edit: str | None) -> VisionLanguageModel:
        """Return a copy with the `network` that a method produced. `vision_edit` identifies changed image features."""
        model = replace(self, network=unwrap_peft_model(network).eval())
        return model.with_state(is_base_model=False, vision_edit=vision_edit)

    def trying(self, edit: Callable[[BlockOutput], Tensor]) -> VisionLanguageModel:
        """Return a copy that applies `edit` to the cached block. Gradients reach `edit`, and no result is cached."""
        return self.with_state(is_base_model=False, temporary_edit=edit)

    @contextmanager
    def simulate_quantization(self) -> Iterator[VisionLanguageModel]:
        """Yield this model with any adapter merged and the language model's weights rounded to 4 bits."""
        with quantize_temporarily(self.language_model, excluded=self.network.get_output_embeddings()):
            yield self.with_state(quantization=QUANTIZATION_SCHEME)

    def copy_for_training(self, frozen_parts: FrozenParts, *, will_be_partitioned: bool) -> VisionLanguageModel:
        """Copy the vision modules, so that a cache miss in training involves no LoRA, dropout or collective call."""
        if self.family is None:
            return self
        text_modules = (self.language_model, self.network.get_output_embeddings())
        shared_parameters = () if will_be_partitioned else self.network.parameters()
        memo: dict[int, Any] = {id(parameter): parameter for parameter in shared_parameters}
        encoder = copy.deepcopy(self.network, memo | {id(module): None for module in text_modules})
        return replace(self, frozen_parts=frozen_parts, encoder=encoder)

    def score(self, named: Mapping[str, Sequence[Example]], recipe: Recipe) -> dict[str, Scores]:
        """Return the teacher-forced predictions for each named group of examples, from one forward pass."""
        return score_examples(self.network, self, named, recipe)

    def compute_log_likelihoods(self, examples: Sequence[Example], recipe: Recipe) -> list[Tensor]:
        """For each example, return the float32 CPU log-probabilities of its answer's tokens and end-of-turn token.

        `train.cutoff` does not apply. Every rank must pass the same examples, and each scores its shard.
        """
        return map_shards(
            self.ranks,
            examples,
            lambda shard: reduce_scores(self, shard, recipe, lambda _, scores: scores.token_log_probs.cpu()),
        )

    def predict_tokens(
        self, examples: Sequence[Example], recipe: Recipe, tokens: int | Sequence[Tensor]
    ) -> list[TokenPredictions]:
        """For each example, return the teacher-forced log-probabilities of some tokens at each answer position.

        `tokens` is the number of most probable tokens, in descending order, or each example's `token_ids` from another
        model. Only the base model's most probable tokens are cached. Otherwise it is like `compute_log_likelihoods`.
        """

        def predict_shard(shard: list[IndexedExample]) -> dict[int, TokenPredictions]:
            cache = self.cache
            keys = {
                index: self._compute_prediction_key(example, tokens)
                for index, example in shard
                if cache and isinstance(tokens, int) and self.state.has_base_replies(example.image)
            }
            cached = {
                index: TokenPredictions.from_bytes(entry)
                for index, key in keys.items()
                if cache and (entry := cache.get(key))
            }

            def select_tokens(index: int, scores: Scores) -> TokenPredictions:
                predictions = TokenPredictions.from_scores(scores, tokens if isinstance(tokens, int) else tokens[index])
                if cache and index in keys:
                    cache.put(keys[index], predictions.to_bytes())
                return predictions

            return cached | reduce_scores(
                self, [pair for pair in shard if pair[0] not in cached], recipe, select_tokens
            )

        return map_shards(self.ranks, examples, predict_shard)

    def generate(
        self, questions: Sequence[Question], images_per_batch: int = 1, label: str | None = None
    ) -> list[Reply]:
        """Return one reply per question. Every rank must pass the same questions, and each answers its shard.

        A text-only question counts as one image in `images_per_batch`. Only the base model's replies are cached.
        """
        keys = [self._compute_reply_key(question) for question in questions]
        groups: dict[str, QuestionGroup] = {}
        for key, question in zip(keys, questions, strict=True):
            groups.setdefault(question.image.digest if question.image else key, {})[key] = question
        with self.ranks.synchronize_errors():
            shard = self.ranks.shard_items(list(groups.values()))
            cacheable_keys = {key for group in shard for key in group if self.state.has_base_replies(group[key].image)}
            label = label if self.ranks.is_main else None
            local_replies = generate_replies(
                self, shard, images_per_batch, label, cache=self.cache, cacheable_keys=cacheable_keys
            )
        replies = {key: reply for part in self.ranks.gather(local_replies) for key, reply in part.items()}
        return [replies[key] for key in keys]

    @cached_property
    def _encoder_key_parts(self) -> list[Any]:
        network = self.network
        is_quantized = getattr(network, "is_quantized", False)
        numerics = [str(network.dtype), network.device.type, is_quantized, transformers.__version__]
        return [_CACHE_FORMAT, self.weights, self.processor.to_json_string(), numerics]

    @cached_property
    def _base_encoder_key(self) -> str:
        return compute_fingerprint(*self._encoder_key_parts, None)

    @cached_property
    def _edited_encoder_key(self) -> str:
        return compute_fingerprint(*self._encoder_key_parts, self.state.vision_edit)

    def _get_encoder_key(self, image: ImageSource | None) -> str:
        return self._base_encoder_key if self.state.has_base_features(image) else self._edited_encoder_key

    def _compute_reply_key(self, question: Question) -> str:
        return compute_fingerprint(
            self.state.quantization or "reply",
            self._get_encoder_key(question.image),
            question.image.digest if question.image else None,
            self.chat.encode_prompt(question),
            sorted(self.chat.end_tokens),
            question.max_tokens,
            *([float(question.temperature), question.seed] if question.temperature else []),
        )

    def _compute_prediction_key(self, example: Example, token_count: int) -> str:
        return compute_fingerprint(
            "predictions",
            self._compute_reply_key(Question(example.image, example.question, max_tokens=0)),
            self.chat.encode_conversation(example.question, example.answer, has_image=example.image is not None),
            example.score_prompt,
            token_count,
        )
