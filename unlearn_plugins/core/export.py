"""What the engine and a backend exchange to check an export."""

from dataclasses import dataclass
from typing import Literal

lazy from unlearn_plugins.datasets.questions import Question, Reply

MAX_CHECKED_TOKENS = 32
"""Only the beginning of an answer is compared, since the check runs on the CPU."""

Agreement = Literal["identical", "rounding", "different"]


@dataclass(frozen=True)
class ExpectedAnswer:
    question: Question
    reply: Reply
    """The reply of the run's unlearned model."""
    differs_from_base: bool = False


@dataclass(frozen=True)
class ComparedAnswer:
    expected: ExpectedAnswer
    text: str
    """The export's greedy reply."""
    agreement: Agreement
    """`rounding` means that the replies differ only through tokens whose logits are within rounding error."""
