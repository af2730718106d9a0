"""Generates each image's training pairs with a model at an endpoint, as in the SAUCE paper."""

import base64
import json
import re
import threading
from typing import Any

from unlearn_plugins.datasets.images import LabelledImage, encode_jpeg
from unlearn_plugins.datasets.questions import PAIRS_PER_IMAGE, Example, fill_template, make_templated_examples
from unlearn_plugins.datasets.split import Label, Split
from unlearn_plugins.runtime.chat_client import ChatClient, Messages, parse_json_list
from unlearn_plugins.utils.errors import UnlearnError

_SYSTEM_PROMPT = (
    f"You write training data for a model that answers questions about pictures. You get a picture, and a JSON object "
    f"with its label and the kind of label. Write {PAIRS_PER_IMAGE} differently worded questions about the picture "
    "whose answer is that label, each with a one-sentence answer that names it. "
    'Reply with a JSON list alone: [{"question": "...", "answer": "..."}, ...]'
)
_MAX_TOKENS, _MAX_IMAGE_SIDE, _MAX_PAIR_LENGTH = 512, 1024, 400
_IMAGE_LOCK = threading.Lock()


def generate_pairs(client: ChatClient, split: Split, seed: int) -> list[dict[str, Any]]:
    """Returns `PAIRS_PER_IMAGE` records per forget and retain image. A templated pair replaces an unusable one."""
    images, forget_patterns = split.forget + split.retain, {image.label: image.name_pattern() for image in split.forget}
    replies = client.request_replies(images, _build_messages, _parse_pairs, _MAX_TOKENS, "Writing training questions")
    records = []
    for image, pairs, templated_examples in zip(
        images, replies, make_templated_examples(images, split, seed), strict=True
    ):
        usable_pairs = [pair for pair in pairs or () if _is_usable(*pair, image, forget_patterns)]
        candidates = [(*pair, "endpoint") for pair in usable_pairs]
        candidates += [(example.question, example.answer, "template") for example in templated_examples]
        image_fields = {"image": image.name, "domain": image.domain, "concept": image.concept, "subject": image.subject}
        for question, answer, source in candidates[:PAIRS_PER_IMAGE]:
            records.append({**image_fields, "question": question, "answer": answer, "source": source})
    if 2 * sum(record["source"] == "endpoint" for record in records) < len(records):
        raise UnlearnError(
            f"Under half of the pairs from {client.name} are usable. The endpoint's model must accept images."
        )
    return records


def convert_records_to_examples(records: list[dict[str, Any]], split: Split) -> dict[LabelledImage, list[Example]]:
    images = split.forget + split.retain
    if len(records) != PAIRS_PER_IMAGE * len(images):
        raise UnlearnError(f"The run's questions.jsonl must hold {PAIRS_PER_IMAGE} lines per image. Delete it.")
    examples: dict[LabelledImage, list[Example]] = {}
    for index, record in enumerate(records):
        image = images[index // PAIRS_PER_IMAGE]
        examples.setdefault(image, []).append(Example(image, record["question"], record["answer"]))
    return examples


def _parse_pairs(reply: str) -> list[tuple[str, str]] | None:
    try:
        items = parse_json_list(list[dict[str, str]], reply)
        pairs = [(" ".join(item["question"].split()), " ".join(item["answer"].split())) for item in items]
    except KeyError:
        return None
    return list(dict.fromkeys(pairs)) or None


def _is_usable(question: str, answer: str, image: LabelledImage, forget_patterns: dict[Label, re.Pattern[str]]) -> bool:
    """A usable pair names the image's concept and no other forgotten one, and is not an evaluation question."""
    domain, text = image.wording, f"{question} {answer}".lower()
    test_questions = [
        fill_template(template, image, image.concept).lower() for template in (domain.describe, domain.discriminate)
    ]
    return (
        bool(question and image.name_pattern().search(answer.lower()))
        and len(text) <= _MAX_PAIR_LENGTH
        and not any(test_question.startswith(question.lower()) for test_question in test_questions)
        and (image.label in forget_patterns or not any(pattern.search(text) for pattern in forget_patterns.values()))
    )


def _build_messages(image: LabelledImage) -> Messages:
    """Includes only the pixels of `image`, not its file name or metadata."""
    with _IMAGE_LOCK:  # Otherwise every request thread holds a full-size image.
        encoded = base64.b64encode(encode_jpeg(image.load(), _MAX_IMAGE_SIDE, quality=90))
    data_url = f"data:image/jpeg;base64,{encoded.decode()}"
    label = json.dumps({"kind": image.domain, "label": image.concept})
    content = [{"type": "image_url", "image_url": {"url": data_url}}, {"type": "text", "text": label}]
    return [{"role": "system", "content": _SYSTEM_PROMPT}, {"role": "user", "content": content}]
