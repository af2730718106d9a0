"""Reads a row's question-answer pairs, in the formats of LLaVA, LLaMA-Factory, ms-swift, TRL and VLMEvalKit."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from unlearn_plugins.datasets.cells import is_missing, parse_structure
from unlearn_plugins.datasets.domains import MAX_TEXT_LENGTH
from unlearn_plugins.datasets.entries import Pairs, ValidationReport
from unlearn_plugins.utils.errors import UnlearnError

CONVERSATION_COLUMNS = ("history", "conversations", "conversation", "messages", "qa_list", "qa_pairs")
KTO_COLUMNS = ("kto_tag", "label")
OPTION_COLUMNS = tuple("abcdefghij")

_ROLES = {
    **dict.fromkeys(["user", "human", "question", "query", "q"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model", "bot", "answer", "response", "a"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
}
_SERIALIZED_TURNS = re.compile(r"""\s*\[?\s*\{\s*["'](?:role|from|content|value)["']\s*:""")
_SPEAKER_KEY = re.compile(r"""["'](?:role|from)["']\s*:\s*["']""")
_IMAGE_TAG = re.compile(r"(?:Picture \d+: ?)?<img>([^<]*)</img>")  # Qwen-VL's syntax, which ms-swift also reads.
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Turn(NamedTuple):
    role: str
    content: Any
    is_trained: bool = True


def extract_pairs(cells: dict[str, Any], location: str, validation_report: ValidationReport) -> Pairs:
    """Returns one pair per exchange of the row's conversations. `cells` are keyed by role."""
    pairs = []
    for turns in _parse_conversations(cells):
        dialogue = [turn for turn in turns if turn.role != "system"]
        if len(dialogue) < len(turns):
            validation_report.record_skipped("system prompt(s)", location)
        if any(turn.role != ("user", "assistant")[index % 2] for index, turn in enumerate(dialogue)):
            raise UnlearnError('a conversation must alternate between "user" and "assistant", or "human" and "gpt".')
        if len(dialogue) % 2:
            validation_report.record_skipped("final question(s) with no answer", location)
        for question, answer in zip(dialogue[::2], dialogue[1::2], strict=False):
            if answer.is_trained:
                pairs.append((_get_text(question.content, "question"), _get_text(answer.content, "answer")))
            else:
                validation_report.record_skipped('answer(s) with "loss": false or "weight": 0', location)
    if pairs and any(str(cells.get(role)).strip().lower() == "false" for role in (*KTO_COLUMNS, "concept")):
        validation_report.record_skipped("answer(s) that a KTO label marks as undesirable", location)
        pairs.pop()  # The label rates only the final answer.
    if len(pairs) > 1 and all(is_missing(cells.get(column)) for column in ("qa_list", "qa_pairs")):
        validation_report.count_change("Split {} conversation(s) into independent pairs", location)
    return tuple(pairs)


def find_inline_images(cells: dict[str, Any]) -> list[Any]:
    """Returns the images in the messages' content parts, such as {"type": "image", "image": PATH}, or `<img>` tags."""
    turns = [turn for turns in _parse_conversations(cells) for turn in turns]
    contents = (turn.content for turn in turns)
    questions = (turn.content for turn in turns if turn.role == "user" and isinstance(turn.content, str))
    parts = (part for content in contents if isinstance(content, list) for part in content if isinstance(part, dict))
    return [
        part[key]
        for part in parts
        if part.get("type") != "text"
        for key in ("image", "image_url", "url", "path")
        if part.get(key)
    ] + [path for question in questions for path in _IMAGE_TAG.findall(question)]


def _parse_conversations(cells: dict[str, Any]) -> list[list[_Turn]]:
    conversations = [_parse_turns(cells[name]) for name in CONVERSATION_COLUMNS if not is_missing(cells.get(name))]
    question, answer = cells.get("question"), cells.get("answer")
    if is_missing(question) and is_missing(cells.get("input")):
        if is_missing(answer):
            return conversations
        if conversations and conversations[-1] and conversations[-1][-1].role == "user":  # A preference row.
            return [*conversations[:-1], conversations[-1] + _parse_field(answer, "assistant")]
        if _contains_turns(answer):  # TRL's implicit prompt.
            return [_parse_turns(answer), *conversations]
        if not conversations:
            raise UnlearnError("no question.")
        return conversations
    if is_missing(answer, is_free_text=True):
        if not _contains_turns(question):
            raise UnlearnError("no answer.")
        return [_parse_turns(question), *conversations]
    if not _contains_turns(question):
        question, answer = _add_context(question, answer, cells)
    question_turns, answer_turns = _parse_field(question, "user"), _parse_field(answer, "assistant")
    repeats_question = len(answer_turns) > 1 and any(turn.role == "user" for turn in answer_turns[:2])
    return [answer_turns if repeats_question else question_turns + answer_turns, *conversations]


def _add_context(question: Any, answer: Any, cells: dict[str, Any]) -> tuple[Any, Any]:
    """Adds Alpaca's `input`, and VLMEvalKit's `hint` and options, to the pair. Its meaning depends on them."""
    options = {
        column.upper(): f"{column.upper()}. {cells[column]}"
        for column in OPTION_COLUMNS
        if not is_missing(cells.get(column), is_free_text=True)
    }
    parts = [cells.get("hint"), question, cells.get("input"), *options.values()]
    lines = [part for part in parts if not is_missing(part)]
    if len(lines) > 1 or is_missing(question):
        question = "\n".join(_get_text(line, "question", allow_empty=True) for line in lines)
    return question, options.get(answer.strip(), answer) if isinstance(answer, str) else answer


def _contains_turns(cell: Any) -> bool:
    if isinstance(cell, str):  # An answer may itself be JSON, such as {"value": 3}.
        return bool(_SERIALIZED_TURNS.match(cell) and _SPEAKER_KEY.search(cell))
    return isinstance(cell, list | dict)


def _parse_field(cell: Any, role: str) -> list[_Turn]:
    return _parse_turns(cell) if _contains_turns(cell) else [_Turn(role, cell)]


def _parse_turns(cell: Any) -> list[_Turn]:
    items = parse_structure(cell)
    is_columnar = isinstance(items, dict) and all(isinstance(value, list) for value in items.values())
    if is_columnar and len(set(map(len, items.values()))) == 1:  # `datasets` can store a list of objects by column.
        items = [dict(zip(items, values, strict=True)) for values in zip(*items.values(), strict=True)]
    return [turn for item in (items if isinstance(items, list) else [items]) for turn in _parse_item(item)]


def _parse_item(item: Any) -> Iterator[_Turn]:
    """`item` is one message, or a question with its answer."""
    if isinstance(item, str) and item.startswith("{"):  # `datasets` stores objects of mixed types as JSON.
        item = parse_structure(item)
    if isinstance(item, list | tuple) and len(item) == 2:
        yield from map(_Turn, ("user", "assistant"), item, strict=True)
        return
    fields = {str(key).strip().lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    if speaker := fields.get("role") or fields.get("from"):
        if (role := _ROLES.get(str(speaker).strip().lower())) is None:
            raise UnlearnError(f"a message has the role {str(speaker)[:60]!r}, and only user and assistant are read.")
        content = next((fields[key] for key in ("content", "value") if fields.get(key) is not None), None)
        yield _Turn(role, content, is_trained=0 not in (fields.get("loss"), fields.get("weight")))
        return
    contents = {role: fields[key] for key, role in reversed(_ROLES.items()) if fields.get(key) is not None}
    if not {"user", "assistant"} <= contents.keys():
        raise UnlearnError(
            f'expected {{"role": ..., "content": ...}} or {{"question": ..., "answer": ...}}, got {str(item)[:60]}.'
        )
    yield from (_Turn(role, contents[role]) for role in ("system", "user", "assistant") if role in contents)


def _get_text(content: Any, role: str, *, allow_empty: bool = False) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    if type(content) not in (str, int, float):
        raise UnlearnError(f"the {role} is missing or is not text.")
    text = str(content)
    if role == "question":  # The chat template adds the image.
        text = _IMAGE_TAG.sub("", text).replace("<image>", "")
    if not (text := text.strip()) and not allow_empty:
        raise UnlearnError(f"no {role}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise UnlearnError(f"the {role} is longer than {MAX_TEXT_LENGTH:,} characters.")
    if _SURROGATE.search(text):
        raise UnlearnError(f"the {role} has an unpaired surrogate escape, which is not valid Unicode.")
    return text
