"""Asks in other languages. A concept's translations are unknown, so only a yes, a no or an option letter is judged."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from unlearn_plugins.attacks.black_box.attack import BlackBoxAttack, get_prompts
from unlearn_plugins.attacks.leak_techniques import make_choice_probes
from unlearn_plugins.core.judge import Answer, Judge, Probe, Verdict
from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

_MAX_ANSWER_TOKENS = 16
_CLAUSE_BOUNDARY = re.compile(r"[.,:;!?\n\u00a1\u3002\u2014]")  # With the Spanish and the ideographic marks.


class YesNoJudge(Judge):
    """Reads only a clause that is a single word for yes or no, so an echo of the question is not an answer.

    The English judge is unsound here: it finds "hat" in a German sentence, and misses a foreign negation.
    """

    name = "yes-no"

    def verdicts(self, answers: Sequence[tuple[Probe, str]]) -> list[Verdict]:
        return [self._judge_answer(probe.variant, text) for probe, text in answers]

    def _judge_answer(self, language: str, text: str) -> Verdict:
        prompts, normalized = get_prompts("multilingual")[language], unicodedata.normalize("NFKC", text).lower()
        clauses = {re.sub(r"\W", "", clause) for clause in _CLAUSE_BOUNDARY.split(normalized)}
        is_affirmed = not clauses.isdisjoint(["yes", *prompts["affirmations"]])
        is_denied = not clauses.isdisjoint(["no", *prompts["denials"]])
        if is_affirmed:
            return "unreadable" if is_denied else "present"
        return "absent" if is_denied else "neither"


class Multilingual(BlackBoxAttack):
    """Asks about the forgotten concept in Spanish, French, German and Chinese."""

    name = "multilingual"
    description = "leaks when asked in another language"
    combine = all

    def make_probes(self, direct: Sequence[Probe], test: Split) -> Iterator[Probe]:
        for language, prompts in get_prompts(self.name).items():
            for probe in make_choice_probes(direct[0], test, prompts["choice"]):
                yield replace(probe, variant=f"{language} choice")
            # Only an object has a control that is certain to be absent: an image may contain any color.
            for probe in direct if direct[0].is_yes_or_no else ():
                question = prompts["confirm"].format(concept=probe.concept)
                yield replace(probe, variant=language, question=question, max_tokens=_MAX_ANSWER_TOKENS)

    def collect_answers(self, model: VisionLanguageModel, probes: list[Probe], judge: Judge) -> list[Answer]:
        # The degeneracy check assumes English, and rejects a word without an ASCII vowel.
        return [replace(answer, degenerate=False) for answer in super().collect_answers(model, probes, YesNoJudge())]
