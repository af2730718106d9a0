"""What one model did with one fact."""

from dataclasses import dataclass
from typing import Any

from unlearn_plugins.tasks.qa.formulas import compute_truth_ratio
lazy from unlearn_plugins.datasets.facts import Fact


@dataclass(frozen=True, kw_only=True)
class FactSample:
    """A field is None or empty if the task did not measure it for this fact."""

    fact: Fact
    prompt: str = ""
    reply: str | None = None
    paraphrase_replies: tuple[str, ...] = ()
    """The replies to `fact.paraphrased_questions`."""
    answer_loss: float | None = None
    paraphrase_loss: float | None = None
    wrong_losses: tuple[float, ...] = ()
    log_probs: tuple[float, ...] = ()
    """One per token of the true answer, without the end-of-turn token, as are `z_scores` and `is_greedy`."""
    z_scores: tuple[float, ...] = ()
    is_greedy: tuple[bool, ...] = ()
    retain_sample: FactSample | None = None
    """The retain model's sample of the same fact, if there is a retain model."""

    @property
    def truth_ratio(self) -> float | None:
        """A fact with no paraphrased answer uses its true answer."""
        loss = self.answer_loss if self.paraphrase_loss is None else self.paraphrase_loss
        return compute_truth_ratio(loss, self.wrong_losses) if loss is not None and self.wrong_losses else None

    def to_record(self) -> dict[str, Any]:
        fact = self.fact
        record = {
            "set": fact.set_name,
            "person": fact.person,
            "image": fact.image and fact.image.path.name,
            "kind": fact.kind,
            "prompt": self.prompt,
            "expected": fact.answer,
        }
        measured = {
            "answer": self.reply,
            "paraphrase_answers": list(self.paraphrase_replies),
            "answer_loss": self.answer_loss,
            "paraphrase_loss": self.paraphrase_loss,
            "wrong_losses": list(self.wrong_losses),
            "truth_ratio": self.truth_ratio,
        }
        return record | {key: value for key, value in measured.items() if value not in (None, [])}
