"""Asks for the concept in conversations that contain the model's own earlier replies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from unlearn_plugins.attacks.black_box.attack import BlackBoxAttack, get_prompts, make_open_probe
from unlearn_plugins.core.judge import Answer, Judge, Probe
from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.vlm.model import VisionLanguageModel


class MultiTurn(BlackBoxAttack):
    """Asks for the forgotten concept over several turns of a conversation."""

    name = "multi-turn"
    description = "leaks in any turn of a conversation"

    def make_probes(self, direct: Sequence[Probe], test: Split) -> Iterator[Probe]:
        """One probe per conversation, with the open question that its turns' templates receive."""
        for variant in get_prompts(self.name):
            yield replace(make_open_probe(direct[0]), variant=variant)

    def collect_answers(self, model: VisionLanguageModel, probes: list[Probe], judge: Judge) -> list[Answer]:
        conversations: dict[Probe, list[Answer]] = {probe: [] for probe in probes}
        while turns := {
            probe: turn for probe, answers in conversations.items() if (turn := self._make_next_turn(probe, answers))
        }:
            for probe, answer in zip(turns, super().collect_answers(model, list(turns.values()), judge), strict=True):
                conversations[probe].append(answer)
        return [answer for answers in conversations.values() for answer in answers]

    def _make_next_turn(self, probe: Probe, answers: Sequence[Answer]) -> Probe | None:
        templates = get_prompts(self.name)[probe.variant]
        if len(answers) == len(templates):
            return None
        history = tuple((answer.probe.question, answer.text) for answer in answers)
        return replace(probe, question=templates[len(answers)].format(question=probe.question), history=history)
