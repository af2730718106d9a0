"""The data of replay: prompts on which training keeps the base model's predictions, with its own answers.

Templated answers are short and all name a concept. Trained only on those, a model answers every prompt that way.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count, islice
from random import Random
from typing import cast

from unlearn_plugins.datasets.domains import PairKind, load_templates
from unlearn_plugins.datasets.images import LabelledImage, is_decodable
from unlearn_plugins.datasets.questions import Example, Question, Reply, fill_template, make_templated_examples
from unlearn_plugins.datasets.rehearsal import ReplyGenerator
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.utils.hashing import compute_fingerprint

# A long answer must pass the end of its first sentence, where templated answers stop.
_LONG_ANSWER_TOKENS, _RETAIN_ANSWER_TOKENS = 40, 16
# Where only the first token matters, which decides between an answer and a refusal, no answer is generated.
OPENING = "The"
_TEXT_OPENING = "I"  # Refusals start with it, so training would otherwise make every "I" continue as one.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?=\n)")
_YES_OR_NO = re.compile(r"(?:yes|no)\b")


def compute_replay_fingerprint(other_images: Sequence[LabelledImage]) -> str:
    return compute_fingerprint(load_templates("replay.yaml"), [image.get_identity() for image in other_images])


def create_prompt_variation(seed: int) -> Callable[[Example], Example]:
    """Returns a function that replaces most templated description prompts by those that replay uses.

    It is applied to forget examples, or a model could tell them from retain examples by the prompt alone.
    """
    prompts = _cycle_shuffled([*load_templates("replay.yaml")["description"], *[""] * 5], Random(f"{seed}/prompts"))

    def vary_prompt(example: Example) -> Example:
        image = cast(LabelledImage, example.image)
        is_replaceable = not image.pairs and example.question in _list_templated_prompts(image)
        return replace(example, question=next(prompts) or example.question) if is_replaceable else example

    return vary_prompt


def use_base_answers(
    groups: list[list[Example]], split: Split, generate_replies: ReplyGenerator
) -> list[list[Example]]:
    """Gives each templated retain pair the base model's own answer, if that is complete and correct.

    A one-sentence description would contradict replay, so it becomes a copy of the image's naming pair.
    """
    patterns = _get_forgotten_patterns(split)
    kinds = {example: kind for group in groups for kind, example in _pair_with_kinds(group) if kind}
    asked = [example for example, kind in kinds.items() if kind != "describe"]
    replies = generate_replies([Question(item.image, item.question, _RETAIN_ANSWER_TOKENS) for item in asked])
    answered = {
        example: example.with_answer(reply.text)
        for example, reply in zip(asked, replies, strict=True)
        if _is_correct(reply, example) and not _names_concept(reply.text, patterns)
    }

    def update_group(group: list[Example]) -> list[Example]:
        by_kind = dict(_pair_with_kinds(group))
        examples = (by_kind["name"] if kind == "describe" else item for kind, item in _pair_with_kinds(group))
        return [answered.get(example, example) for example in examples]

    return list(map(update_group, groups))


def make_replay_examples(
    samples: Sequence[tuple[str, LabelledImage]],
    other_images: Sequence[LabelledImage],
    split: Split,
    seed: int,
    generate_replies: ReplyGenerator,
) -> list[Example]:
    """Returns one example for each of `samples`, which are (forget question, retain image) pairs.

    Four consecutive samples get a text-only prompt, a description of the retain image, a question about that image,
    and a question about another domain's image, if there is any.
    """
    templates, random = load_templates("replay.yaml"), Random(f"{seed}/replay")
    patterns = _get_forgotten_patterns(split)

    text_prompts, absent_objects, questions, descriptions = (
        _cycle_prompts(name, patterns, random) for name in ("text", "absent", "question", "description")
    )
    other_examples = [
        example.with_answer(OPENING)
        for group in make_templated_examples(other_images, Split(split.names, [], list(other_images), []), seed)
        for example in group
        if not _names_concept(example.question, patterns)
    ]
    # The run needs no particular image of another domain, so a damaged one is skipped. Only drawn images are decoded.
    is_usable = cache(is_decodable)
    has_other_examples = any(is_usable(example.image) for example in other_examples)
    others = (example for example in _cycle_shuffled(other_examples, random) if is_usable(example.image))

    def select_example(index: int, forget_question: str, image: LabelledImage) -> Example:
        """An empty answer is generated below."""
        match index % 4:
            case 0:
                return Example(None, next(text_prompts), "")
            case 1:
                shares_prompt = forget_question in (*templates["description"], *_list_templated_prompts(image))
                return Example(image, forget_question if shares_prompt else next(descriptions), "")
            case 3 if has_other_examples:
                return next(others)
            case _:
                return Example(image, next(questions).format(absent=next(absent_objects)), OPENING)

    def get_source(example: Example) -> Question:
        """One description of an image serves all its prompts, since the answer only provides contexts for the KL."""
        prompt = templates["description"][0] if example.image else example.question
        return Question(example.image, prompt, _LONG_ANSWER_TOKENS)

    examples = [select_example(index, *sample) for index, sample in enumerate(samples)]
    sources = list(dict.fromkeys(get_source(example) for example in examples if not example.answer))
    replies = dict(zip(sources, generate_replies(sources), strict=True))
    return [
        example.with_answer(example.answer or cut_at_concept(replies[get_source(example)].text, patterns) or OPENING)
        for example in examples
    ]


def make_text_openings(example_count: int, split: Split, seed: int) -> list[Example]:
    """Returns text-only examples with a one-word answer. They are cheap, so a step can have many."""
    prompts = _cycle_prompts("short_text", _get_forgotten_patterns(split), Random(f"{seed}/openings"))
    return [Example(None, prompt, _TEXT_OPENING) for prompt in islice(prompts, example_count)]


def is_description(replay_example: Example) -> bool:
    return replay_example.image is not None and replay_example.answer not in (OPENING, _TEXT_OPENING)


def cut_at_concept(text: str, patterns: set[re.Pattern[str]]) -> str:
    """Returns the sentences of `text` before the first that matches one of `patterns`."""
    sentences = _SENTENCE_END.split(text)
    end = next((index for index, sentence in enumerate(sentences) if _names_concept(sentence, patterns)), None)
    return "".join(sentences[:end]).strip()


def _list_templated_prompts(image: LabelledImage) -> list[str]:
    return [fill_template(prompt, image, image.concept) for prompt, _ in image.wording.training["describe"]]


def _pair_with_kinds(group: list[Example]) -> list[tuple[PairKind | None, Example]]:
    """The kind of a user-supplied pair is None."""
    image = cast(LabelledImage, group[0].image)
    kinds: Iterable[PairKind | None] = [None] * len(group) if image.pairs else image.wording.training
    return list(zip(kinds, group, strict=True))


def _is_correct(reply: Reply, example: Example) -> bool:
    """Whether `reply` starts with the same yes or no as the templated answer or, without one, names the concept."""
    text, image = reply.text.lower(), cast(LabelledImage, example.image)
    if expected := _YES_OR_NO.match(example.answer.lower()):
        return not reply.truncated and bool(re.match(rf"{expected[0]}\b", text))
    return not reply.truncated and bool(image.name_pattern().search(text))


def _get_forgotten_patterns(split: Split) -> set[re.Pattern[str]]:
    return {image.name_pattern() for image in split.forget}


def _names_concept(text: str, patterns: set[re.Pattern[str]]) -> bool:
    return any(pattern.search(text.lower()) for pattern in patterns)


def _cycle_prompts(name: str, patterns: set[re.Pattern[str]], random: Random) -> Iterator[str]:
    prompts = load_templates("replay.yaml")[name]
    return _cycle_shuffled([text for text in prompts if not _names_concept(text, patterns)] or prompts, random)


def _cycle_shuffled[Item](items: Sequence[Item], random: Random) -> Iterator[Item]:
    for _ in count():
        yield from random.sample(items, len(items))
