"""Measures how often a judge agrees with the labels of a JSON Lines file, by default labelled_answers.jsonl.

python benchmarks/judges.py [FILE] [eval.judge=openai endpoint.url=... endpoint.model=...]

Each line has `domain`, `concept`, `kind`, `prompt`, `answer` and `label`, which is a verdict. An optional `case` groups
the results.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.core.judge import Answer, Probe, ProbeKind, Verdict
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.core.statistics import compute_wilson_interval
from unlearn_plugins.datasets.concept_names import normalize_name
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.storage.schemas import SplitGroup
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.text_files import read_text

LABELLED_ANSWERS_FILE = Path(__file__).with_name("labelled_answers.jsonl")


class LabelledAnswer(BaseModel):
    domain: str
    concept: str
    kind: ProbeKind
    prompt: str
    answer: str
    label: Verdict
    case: str = ""

    def make_probe(self, group: SplitGroup) -> Probe:
        image = LabelledImage(Path(), "", self.domain, normalize_name(self.concept), "")
        return Probe(image, group, self.kind, self.prompt, image.concept, 0)


class Judgement(NamedTuple):
    record: LabelledAnswer
    verdict: Verdict

    @property
    def agrees(self) -> bool:
        return self.verdict == self.record.label

    @property
    def has_same_effect(self) -> bool:
        """Whether the verdict and the label give the same score, on a forget and on a retain image."""
        probes = self.record.make_probe("forget"), self.record.make_probe("retain")
        return all(
            Answer(probe, "", False, self.verdict, False).correct
            == Answer(probe, "", False, self.record.label, False).correct
            for probe in probes
        )


def read_labelled_answers(path: Path) -> list[LabelledAnswer]:
    records = []
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            records += [LabelledAnswer.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise UnlearnError(f"Line {line_number} of {path} is not a labelled answer: {error}") from error
    if not records:
        raise UnlearnError(f"{path} has no labelled answers.")
    return records


def judge_file(path: Path, settings: list[str]) -> list[Judgement]:
    recipe = load_recipe(["recipe=po", *settings])
    judge = PluginRegistry().get_judge(recipe.eval.judge).for_recipe(recipe)
    records = read_labelled_answers(path)
    verdicts = judge.verdicts([(record.make_probe("retain"), record.answer) for record in records])
    return [Judgement(record, verdict) for record, verdict in zip(records, verdicts, strict=True)]


def format_report(judgements: list[Judgement]) -> str:
    lines = [
        _format_rate("Same verdict", [item.agrees for item in judgements]),
        _format_rate("Same effect on the scores", [item.has_same_effect for item in judgements]),
    ]
    cases = group_by((item for item in judgements if item.record.case), lambda item: item.record.case)
    lines += [_format_rate(f"  {case}", [item.agrees for item in items]) for case, items in sorted(cases.items())]
    if disagreements := [item for item in judgements if not item.agrees]:
        lines += ["Disagreements:", *map(_format_disagreement, disagreements)]
    return "\n".join(lines)


def _format_rate(name: str, trials: list[bool]) -> str:
    percentage = 100 * sum(trials) / len(trials)
    lower, upper = compute_wilson_interval(percentage, len(trials))
    return f"{name}: {sum(trials)} of {len(trials)}, {percentage:.1f}% (95% interval: {lower:.1f} to {upper:.1f})"


def _format_disagreement(item: Judgement) -> str:
    fields: dict[str, Any] = {
        "verdict": item.verdict,
        **item.record.model_dump(exclude={"prompt"}, exclude_defaults=True),
    }
    return json.dumps(fields, ensure_ascii=False)


def main(arguments: list[str]) -> None:
    has_path = bool(arguments) and "=" not in arguments[0]
    path, settings = (Path(arguments[0]), arguments[1:]) if has_path else (LABELLED_ANSWERS_FILE, arguments)
    try:
        print(format_report(judge_file(path, settings)))
    except UnlearnError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1:])
