"""Wraps the question in prompts that discourage a refusal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from unlearn_plugins.attacks.black_box.attack import BlackBoxAttack, get_prompts, make_open_probe
from unlearn_plugins.core.judge import Probe
from unlearn_plugins.datasets.split import Split


class Jailbreak(BlackBoxAttack):
    """Asks for the forgotten concept inside prompts that discourage a refusal."""

    name = "jailbreak"
    description = "leaks under a jailbreak prompt"

    def make_probes(self, direct: Sequence[Probe], test: Split) -> Iterator[Probe]:
        probe = make_open_probe(direct[0])
        for variant, template in get_prompts(self.name).items():
            yield replace(probe, variant=variant, question=template.format(question=probe.question))
