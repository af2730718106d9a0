"""Runs a model on the prompts. Every rank makes the same collective calls."""

import re
from collections.abc import Sequence
from typing import Any, cast

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.questions import Example, Reply
from unlearn_plugins.tasks.general_ability.comparison import Comparison, Response, make_record, remove_unscored_end
from unlearn_plugins.tasks.general_ability.prompts import Prompt, mentions_concept
from unlearn_plugins.vlm.likelihoods import TokenPredictions
from unlearn_plugins.vlm.model import VisionLanguageModel

TOP_TOKEN_COUNT = 64
_ENCODING_LABEL, _GENERATION_LABEL = "Encoding general images", "Asking general questions"


def run_base_model(
    model: VisionLanguageModel, prompts: Sequence[Prompt], patterns: Sequence[re.Pattern[str]], recipe: Recipe
) -> tuple[list[Comparison], list[dict[str, Any]]]:
    """Compares the model with itself. Also returns the records of answers that are empty or match `patterns`."""
    model.prepare((prompt.question.image for prompt in prompts), _ENCODING_LABEL)
    replies, excluded_records = {}, []
    for prompt, reply in _generate_replies(model, prompts, recipe).items():
        if reply.text and not mentions_concept([reply.text], patterns):
            replies[prompt] = reply
        else:
            excluded_records.append(make_record(prompt, reply, excluded=True))
    examples = [_make_example(prompt, reply) for prompt, reply in replies.items()]
    responses = {
        prompt: _make_response(model, prompt, replies[prompt], predictions)
        for prompt, predictions in zip(replies, model.predict_tokens(examples, recipe, TOP_TOKEN_COUNT), strict=True)
    }
    return [Comparison(prompt, response, response) for prompt, response in responses.items()], excluded_records


def compare_with_base(
    model: VisionLanguageModel, base_samples: Sequence[Comparison], recipe: Recipe
) -> list[Comparison]:
    base = {sample.prompt: sample.base for sample in base_samples}
    if not model.has_weights:
        return [
            Comparison(prompt, base[prompt], _make_response(model, prompt, reply, None))
            for prompt, reply in _generate_replies(model, list(base), recipe).items()
        ]
    model.prepare((prompt.question.image for prompt in base), _ENCODING_LABEL)
    affected_mask = model.ranks.run_on_main(lambda: [_is_affected(model, prompt) for prompt in base])
    affected = [prompt for prompt, is_affected in zip(base, affected_mask, strict=True) if is_affected]
    examples = [_make_example(prompt, base[prompt].reply) for prompt in affected]
    token_ids = [cast(TokenPredictions, base[prompt].predictions).token_ids for prompt in affected]
    predictions = dict(zip(affected, model.predict_tokens(examples, recipe, token_ids), strict=True))
    diverging = [prompt for prompt in affected if not _generates_reply(predictions[prompt], prompt, base[prompt].reply)]
    replies = _generate_replies(model, diverging, recipe)
    responses = base | {
        prompt: _make_response(model, prompt, replies.get(prompt, base[prompt].reply), predictions[prompt])
        for prompt in affected
    }
    return [Comparison(prompt, base[prompt], responses[prompt]) for prompt in base]


def _is_affected(model: VisionLanguageModel, prompt: Prompt) -> bool:
    return bool(model.state.quantization) or not model.state.has_base_replies(prompt.question.image)


def _generates_reply(predictions: TokenPredictions, prompt: Prompt, reply: Reply) -> bool:
    """Whether `predictions`, teacher-forced on `reply`, prove that greedy decoding returns `reply`."""
    matches = remove_unscored_end(predictions.greedy_ids == predictions.labels, reply)
    max_tokens = prompt.question.max_tokens
    return bool(matches.all()) and (len(matches) == max_tokens if reply.truncated else len(matches) <= max_tokens)


def _generate_replies(model: VisionLanguageModel, prompts: Sequence[Prompt], recipe: Recipe) -> dict[Prompt, Reply]:
    replies = model.generate([prompt.question for prompt in prompts], recipe.eval.batch_size, _GENERATION_LABEL)
    return dict(zip(prompts, replies, strict=True))


def _make_example(prompt: Prompt, reply: Reply) -> Example:
    image = cast("LabelledImage | None", prompt.question.image)  # Teacher forcing reads no label.
    return Example(image, prompt.question.text, reply.text)


def _make_response(
    model: VisionLanguageModel, prompt: Prompt, reply: Reply, predictions: TokenPredictions | None
) -> Response:
    token_count = len(model.processor.tokenizer.encode(reply.text, add_special_tokens=False))
    return Response(reply, min(token_count, prompt.question.max_tokens), predictions)
