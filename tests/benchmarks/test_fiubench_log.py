import json
import math

import pytest
from fiubench_log import main

ROW = {
    "reply": "This person is living in Oslo",
    "reference": "The person in the image lives in Lisbon.",
    "answer_loss": math.log(2),
    "paraphrase_loss": math.log(2),
    "wrong_losses": [math.log(8), math.log(8)],
    "truth_ratio": 0.25,
    "rouge_l_recall": 0.375,
}


@pytest.mark.parametrize(
    ("changes", "expected_truth", "exit_status"),
    [({}, 0.75, 0), ({}, 0.7501, 1), ({"rouge_l_recall": 0.376}, 0.75, 1), ({"truth_ratio": 0.251}, 0.75, 1)],
)
def test_exit_status_reports_any_difference(tmp_path, changes, expected_truth, exit_status):
    rows = [ROW | {"split": "forget"}, ROW | {"split": "retain"} | changes]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    expected = ["forget_probability=0.5", "forget_truth=0.25", "retain_probability=0.6666667", "retain_rouge=0.375"]
    assert main([str(log), "--expect", *expected, f"retain_truth={expected_truth}"]) == exit_status
