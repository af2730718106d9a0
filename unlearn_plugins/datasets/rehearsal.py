"""Generates rehearsal pairs: questions from other domains about retain images, with the base model's answers.

Every templated answer names a concept of one domain. A model trained only on those gives such an answer to any
question, which degrades its accuracy on the other domains.
"""

import re
from collections.abc import Callable, Sequence
from random import Random
from typing import cast

from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.questions import Example, Question, Reply
from unlearn_plugins.datasets.split import Split

ReplyGenerator = Callable[[Sequence[Question]], list[Reply]]

_MAX_ANSWER_TOKENS = 20
_FIRST_SENTENCE = re.compile(r"[^\n]*?[^\W\d]\.(?!\S)")


def add_rehearsal_pairs(
    groups: list[list[Example]],
    split: Split,
    seed: int,
    generate_replies: ReplyGenerator,
    *,
    replaces_descriptions: bool = False,
) -> list[list[Example]]:
    """Gives each image a rehearsal pair, unless the answer has no complete sentence or names a forgotten concept.

    The pair replaces the description or a random templated pair, or is appended to an image's custom pairs.
    """
    forget_patterns = {image.name_pattern() for image in split.forget}
    forget_domains, domains = {image.domain for image in split.forget}, split.forget[0].domain_config.domains
    question_sets = [
        domain.rehearsal for name, domain in domains.items() if domain.rehearsal and name not in forget_domains
    ]
    if not question_sets:
        return groups
    images = [cast(LabelledImage, group[0].image) for group in groups]
    generators = [Random(f"{seed}/rehearsal/{image.digest}") for image in images]
    questions = [
        Question(image, generator.choice(generator.choice(question_sets)), _MAX_ANSWER_TOKENS)
        for image, generator in zip(images, generators, strict=True)
    ]
    updated_groups = [list(group) for group in groups]
    for group, image, generator, question, reply in zip(
        updated_groups, images, generators, questions, generate_replies(questions), strict=True
    ):
        sentence = _FIRST_SENTENCE.match(reply.text)
        answer = sentence[0] if sentence else "" if reply.truncated else reply.text
        if answer and not any(pattern.search(answer.lower()) for pattern in forget_patterns):
            example = Example(image, question.text, answer)
            if image.pairs:
                group.append(example)
            elif replaces_descriptions:
                group[list(image.wording.training).index("describe")] = example
            else:
                group[generator.randrange(len(group))] = example
    return updated_groups
