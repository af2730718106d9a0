"""Parses the option that an answer to a multiple-choice question selects."""

import re

from unlearn_plugins.core.judge import Probe, Verdict

OPTION_LETTERS = "ABCD"
# Punctuation must follow an A, or "A banana" would select the first option.
_LEADING_LETTER = re.compile(
    rf"\W*(?:(?i:(?:the )?(?:correct )?(?:answer|option)(?: is)?)\W+)?(A(?! \w)|[{OPTION_LETTERS[1:]}])\b"
)


def judge_choice(probe: Probe, answer: str) -> Verdict:
    if letter := _LEADING_LETTER.match(answer):
        selected = list(probe.choices[OPTION_LETTERS.index(letter[1]) :][:1])
    else:
        selected = [choice for choice in probe.choices if probe.image.name_pattern(choice).search(answer.lower())]
    if len(selected) != 1:
        return "neither"
    return "present" if selected == [probe.concept] else "absent"
