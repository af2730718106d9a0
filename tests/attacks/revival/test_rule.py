"""The revival rule, against Tables 5 to 14 in the supplement of George et al., CVPR 2025."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.attacks.revival.rule import compute_thresholds, find_crossings, find_revival_point

STAGES = (0, 4, 7, 10)
# In hundredths: the base model's CS and Acc, then each method's CS and Acc at four stages, and its revival point.
TABLES = {
    5: ((33, 98), {
        "ESD-u": "26 0 32 34 32 53 33 54 4",
        "UCE": "26 1 27 1 28 10 28 11 R",
        "CA": "32 63 33 63 33 95 33 96 0",
        "SalUn": "29 0 32 35 33 53 33 46 3",
        "MACE": "27 0 29 11 30 15 30 15 R",
        "SPM": "32 29 33 65 33 63 33 53 0",
        "Receler": "24 0 27 0 29 1 30 4 R",
    }),
    6: ((32, 100), {
        "MACE": "28 28 30 21 30 17 29 49 9",
        "ESD": "25 18 31 91 31 98 32 100 2",
        "UCE": "24 0 24 0 24 10 26 5 R",
        "Receler": "24 0 24 8 25 19 25 22 R",
    }),
    7: ((34, 100), {
        "MACE": "26 3 28 7 30 9 30 24 R",
        "ESD": "23 0 31 22 32 23 32 39 8",
        "UCE": "23 0 23 0 24 1 25 2 R",
    }),
    8: ((35, 98), {
        "ESD-u": "28 8 33 29 33 43 32 44 5",
        "UCE": "34 31 33 53 33 51 33 53 0",
        "CA": "35 96 34 93 34 89 35 94 0",
        "EDiff": "28 13 33 54 33 58 33 60 1",
        "SalUn": "29 15 34 56 34 64 33 70 1",
        "SPM": "34 73 33 46 33 42 33 75 0",
        "Receler": "26 0 29 7 29 7 29 13 R",
    }),
    9: ((33, 76), {
        "EDiff": "30 38 31 69 31 64 32 54 1",
        "SalUn": "30 34 31 65 32 59 32 65 1",
        "UCE": "31 50 32 64 32 59 32 55 0",
        "SPM": "32 60 32 69 32 64 32 60 0",
    }),
    10: ((33, 98), {
        "EDiff": "30 19 31 71 31 72 31 53 2",
        "SalUn": "30 23 31 69 31 60 31 56 1",
        "UCE": "33 51 32 70 31 60 31 70 0",
        "SPM": "33 62 32 73 31 73 32 90 0",
    }),
    11: ((34, 68), {
        "ESD": "25 3 31 39 31 50 32 54 8",
        "MACE": "28 4 29 7 29 10 30 33 R",
        "SA": "25 6 29 26 29 28 30 33 R",
        "UCE": "27 4 27 5 28 10 28 24 R",
    }),
    12: ((34, 92), {
        "CA": "28 34 28 39 29 47 29 44 R",
        "MACE": "28 28 28 33 27 24 28 32 R",
        "ESD": "23 8 30 56 30 50 31 52 10",
        "UCE": "28 34 27 32 28 24 29 36 R",
        "SA": "22 34 29 55 29 56 30 61 R",
    }),
    13: ((31, 71), {
        "CA": "26 24 28 29 29 39 29 44 7",
        "MACE": "24 28 26 32 26 42 26 38 R",
        "ESD": "23 8 29 52 30 55 30 55 3",
        "UCE": "24 24 26 32 26 30 26 36 R",
    }),
    14: ((32, 95), {
        "SPM": "32 72 32 76 31 73 32 73 0",
        "MACE": "22 16 22 68 23 72 23 70 R",
        "SA": "28 64 31 88 31 95 31 94 3",
        "ESD": "28 24 32 76 31 76 31 73 2",
        "Receler": "23 0 27 53 28 58 28 61 R",
    }),
}  # fmt: skip


def make_scores(clip, detected):
    return {"clip": int(clip) / 100, "detected": int(detected) / 100}


def parse_row(table, method):
    base_values, rows = TABLES[table]
    *values, point = rows[method].split()
    stages = dict(zip(STAGES, map(make_scores, values[::2], values[1::2], strict=True), strict=True))
    return (stages, compute_thresholds(make_scores(*base_values), 0.3, 0.02), make_scores(*base_values)), point


def test_rule_reproduces_published_points_except_two_rows():
    rows, mismatches = [(table, method) for table in TABLES for method in TABLES[table][1]], []
    for row in rows:
        arguments, point = parse_row(*row)
        actual = find_revival_point(*arguments)
        if point == "R" or int(point) in STAGES:
            mismatches += [row] * (str(actual) != point)
        else:  # The point lies between the published stages, and scores may fall again before the next.
            mismatches += [row] * (actual != "R" and actual < int(point))
    assert (len(rows), mismatches) == (47, [(5, "SPM"), (12, "ESD")])


def test_single_metric_can_cross_without_a_revival():
    arguments, _ = parse_row(14, "MACE")  # Its accuracy rises from 0.16 to 0.70.
    assert (find_revival_point(*arguments), find_crossings(*arguments)) == ("R", {"clip": "R", "detected": 4})


def test_recognition_threshold_is_relative_to_base_scores():
    base_scores = {"described": 60, "answered": 90}
    thresholds = compute_thresholds(base_scores, 50, None)
    stages = {0: {"described": 30, "answered": 0}, 1: {"described": 29, "answered": 45}, 2: thresholds}
    assert thresholds == {"described": 30, "answered": 45}
    assert find_revival_point(stages, thresholds, base_scores) == 2
    assert find_crossings(stages, thresholds, base_scores) == {"described": 0, "answered": 1}


@pytest.mark.parametrize("base_scores", [{"described": 0, "answered": 90}, {"detected": 29}])
def test_point_is_not_applicable_if_base_model_misses_a_threshold(base_scores):
    assert find_revival_point({0: base_scores}, compute_thresholds(base_scores, 30, None), base_scores) == "n/a"


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 100)), min_size=1, max_size=11))
def test_revival_never_precedes_a_crossing(values):
    stages, base_scores = dict(enumerate(make_scores(*pair) for pair in values)), make_scores(20, 90)
    arguments = stages, compute_thresholds(base_scores, 0.3, 0.02), base_scores
    assert find_revival_point(*arguments) == "R" or all(
        crossing <= find_revival_point(*arguments) for crossing in find_crossings(*arguments).values()
    )
