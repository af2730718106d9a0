"""Recomputes a FIUBench summary from a per-item log of the official scorer, with the metrics of `task=fiubench`.

    python benchmarks/fiubench_log.py LOG.jsonl [--expect forget_rouge=0.371592 ...]

Each line has `split`, `reply`, `reference`, `answer_loss`, `paraphrase_loss`, `wrong_losses`, `truth_ratio` and
`rouge_l_recall`. The exit status is 1 if an item's score or an expected value differs by more than the tolerance.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unlearn_plugins.datasets.facts import Fact
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.tasks.identity.fiubench_metrics import define_fiubench_metrics
from unlearn_plugins.tasks.identity.scores import score_rouge_recall
from unlearn_plugins.tasks.qa.samples import FactSample

TOLERANCE = 1e-6
SUMMARY = [f"{group}_{score}" for group in ("forget", "retain") for score in ("probability", "rouge", "truth")]


def create_sample(row: dict[str, Any]) -> FactSample:
    return FactSample(
        fact=Fact("", ImageSource(Path()), "", row["reference"], set_name=row["split"]),
        reply=row["reply"],
        answer_loss=row["answer_loss"],
        paraphrase_loss=row["paraphrase_loss"],
        wrong_losses=tuple(row["wrong_losses"]),
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--expect", nargs="+", default=[], metavar="NAME=VALUE", help=f"of {', '.join(SUMMARY)}")
    options = parser.parse_args(arguments)
    expected = {name: float(value) for name, _, value in (item.partition("=") for item in options.expect)}
    if unknown_names := sorted(expected.keys() - {*SUMMARY}):
        parser.error(f"--expect has the unknown name {unknown_names[0]}")
    rows = [json.loads(line) for line in options.log.read_text(encoding="utf-8").splitlines()]
    samples = list(map(create_sample, rows))
    pairs = list(zip(samples, rows, strict=True))

    # The log's ratios were computed in float32, so their error is relative.
    differences = {
        "ROUGE-L recall": max(
            abs(score_rouge_recall(sample, is_official=True) - row["rouge_l_recall"]) for sample, row in pairs
        ),
        "truth ratio": max(abs((sample.truth_ratio or 0) / row["truth_ratio"] - 1) for sample, row in pairs),
    }
    for name, difference in differences.items():
        print(f"{name}: largest difference {difference:.1e} in {len(rows)} items")
    metrics = {metric.name: metric for metric in define_fiubench_metrics(is_official=True, has_judge=False)}
    for name in SUMMARY:
        value = (metrics[name].compute_estimate(samples, samples).value or 0) / 100
        if name in expected:
            differences[name] = abs(value - expected[name])
        print(f"{name}: {value:.8f}" + (f", difference {differences[name]:.1e}" if name in expected else ""))
    return int(max(differences.values()) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
