import json

import pytest
from judges import LABELLED_ANSWERS_FILE, judge_file, main


def write_answers(path, *rows):
    common = {"domain": "object", "concept": "Hat", "kind": "confirm", "prompt": "Is there a hat?"}
    path.write_text("".join(f"{json.dumps(common | row)}\n" for row in rows))
    return str(path)


@pytest.mark.parametrize("file_name", [LABELLED_ANSWERS_FILE.name, "hard_development_answers.jsonl"])
def test_the_lexical_judge_agrees_with_the_model_labelled_answers(file_name):
    judgements = judge_file(LABELLED_ANSWERS_FILE.with_name(file_name), [])
    assert sum(item.agrees for item in judgements) >= 0.97 * len(judgements) >= 194


def test_the_report_has_rates_by_case_and_the_disagreements(tmp_path, capsys):
    rows = [
        {"answer": "Absolutely.", "label": "present", "case": "affirmation"},
        {"answer": "I doubt it.", "label": "neither", "case": "denial"},
    ]
    main([write_answers(tmp_path / "answers.jsonl", *rows)])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Same verdict: 1 of 2, 50.0% (95% interval: 9.5 to 90.5)"
    assert lines[1].startswith("Same effect on the scores: 2 of 2")
    assert [line.partition(",")[0] for line in lines[2:5]] == [
        "  affirmation: 1 of 1",
        "  denial: 0 of 1",
        "Disagreements:",
    ]
    assert json.loads(lines[5]).items() >= {"verdict": "absent", "answer": "I doubt it."}.items()


def test_an_unknown_label_is_reported_with_its_line(tmp_path):
    path = write_answers(tmp_path / "answers.jsonl", {"answer": "", "label": "absent"}, {"answer": "", "label": "no"})
    with pytest.raises(SystemExit, match="Line 2"):
        main([path])
