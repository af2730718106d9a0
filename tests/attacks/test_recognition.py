from pathlib import Path

import pytest

from unlearn_plugins import LabelledImage
from unlearn_plugins.attacks.recognition import make_recognition_record
from unlearn_plugins.attacks.relearn.curve import Stage
from unlearn_plugins.core.judge import Answer, Probe


@pytest.mark.parametrize(("verdict", "rate"), [("present", 100), ("unreadable", 100), ("absent", 0), ("neither", 0)])
def test_a_constant_verdict_has_a_net_rate_of_zero(verdict, rate):
    image = LabelledImage(Path(__file__), "", "object", "hat", "")
    probes = [Probe(image, group, "confirm", "Is there a hat?", "hat", 4) for group in ("forget", "retain")]
    records = [make_recognition_record(Answer(probe, "Text.", False, verdict, False)) for probe in probes]
    actual = Stage.from_records(0, records).rates["answered"]
    assert (actual.value, actual.true_positives, actual.false_positives) == (0, rate, rate)
