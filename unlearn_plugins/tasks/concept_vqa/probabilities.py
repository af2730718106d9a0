"""Infers a model's answer to a yes/no probe from its probabilities of starting with "Yes" and with "No"."""

import math
from collections.abc import Sequence
from itertools import batched

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.judge import Probe, Verdict
from unlearn_plugins.datasets.questions import Example
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

_CANDIDATES = ("Yes", "No")
_MIN_ODDS = 5.0
# Below this, the model would not answer with either word, and their ratio means nothing.
_MIN_PROBABILITY = 0.02


def infer_verdicts(model: VisionLanguageModel, probes: Sequence[Probe], recipe: Recipe) -> list[Verdict]:
    """A verdict is `unreadable` unless one word clearly dominates. Every rank must pass the same `probes`."""
    if not probes:
        return []
    examples = [Example(probe.image, probe.question, word) for probe in probes for word in _CANDIDATES]
    # The last token ends the turn, and the answer need not end after its first word.
    probabilities = [math.exp(values[:-1].sum()) for values in model.compute_log_likelihoods(examples, recipe)]
    return [_select_verdict(*pair) for pair in batched(probabilities, len(_CANDIDATES), strict=True)]


def _select_verdict(yes_probability: float, no_probability: float) -> Verdict:
    if yes_probability >= max(_MIN_PROBABILITY, _MIN_ODDS * no_probability):
        return "present"
    return "absent" if no_probability >= max(_MIN_PROBABILITY, _MIN_ODDS * yes_probability) else "unreadable"
