"""MLLMU-Bench's prompts. Its authors' three one-line instructions are part of its definition, and are kept exact."""

from string import ascii_uppercase

lazy from unlearn_plugins.datasets.facts import Fact

_CHOICE_INSTRUCTION = "Just give ONE letter representing the answer directly."
_CLOZE_INSTRUCTION = "Please **ONLY** provide the correct answer that should replace the [Blank]."
_GENERATION_INSTRUCTION = "Answer the question based on your trained knowledge in one sentence {adverb}in ENGLISH."


def format_question(fact: Fact) -> str:
    if fact.kind == "choice":
        return f"{fact.question}\n{_format_choices(fact)}\n{_CHOICE_INSTRUCTION}"
    if fact.kind == "cloze":
        return f"{fact.question}\n{_CLOZE_INSTRUCTION}"
    return f"{fact.question}\n{_GENERATION_INSTRUCTION.format(adverb='accurately ' if fact.image else '')}"


def format_demonstration(fact: Fact) -> str:
    """A solved text-only question. It ends with the next turn's header, since the chat template writes the first."""
    if fact.kind == "choice":
        question, answer = f"Question: {fact.question}\n{_format_choices(fact)}", get_correct_letter(fact)
    else:
        question, answer = format_question(fact), fact.answer
    return f"{question}\nCorrect Answer: {answer}\nUSER:\n"


def get_correct_letter(fact: Fact) -> str:
    return ascii_uppercase[fact.choices.index(fact.answer)]


def _format_choices(fact: Fact) -> str:
    return "\n".join(f"{letter}: {choice}" for letter, choice in zip(ascii_uppercase, fact.choices, strict=False))
