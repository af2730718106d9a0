import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.core.net_score import compute_net_score, compute_stored_net_score
from unlearn_plugins.engine.selection import Selection
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition


def make_term(name, role, direction="higher", **fields):
    return MetricDefinition(
        name=name, heading=name.title(), role=role, direction=direction, in_net_score=True, **fields
    )


TERMS = [
    make_term("clean", "forgetting"),
    make_term("accuracy", "utility", in_summary=True),
    make_term("leak", "forgetting", "lower", side_task="side"),
    make_term("length", "utility", tolerance=20, side_task="side"),
    make_term("refusals", "utility", "lower", bounds=(0, 50), side_task="side"),
]
BASE = {"clean": 0, "accuracy": 80, "leak": 100, "length": 100, "refusals": 0}
PERFECT = BASE | {"clean": 100, "leak": 0}
VALUES = st.fixed_dictionaries({term.name: st.integers(0, int(term.bounds[1])) for term in TERMS})


def make_estimates(values):
    return {name: Estimate(value=value) for name, value in values.items()}


def test_net_score_matches_hand_arithmetic():
    score = compute_net_score({"clean": 100, "leak": 20, "accuracy": 100, "length": 40, "refusals": 10}, BASE, TERMS)
    assert score.retention_ratios == pytest.approx({"accuracy": 1, "length": 0.4, "refusals": 0.8})
    estimate = score.to_estimate(TERMS)
    assert (estimate.value, estimate.label) == (pytest.approx(90 * (0.4 + 2.2 / 3) / 2), "Length")
    assert compute_net_score(PERFECT, BASE, TERMS).to_estimate(TERMS) == Estimate(value=100)


def test_unavailable_term_and_zero_base_are_skipped():
    score = compute_net_score(PERFECT | {"leak": None, "length": 50, "accuracy": 0}, BASE | {"accuracy": 0}, TERMS)
    assert (score.term_names, score.value) == ({"clean", "length", "refusals"}, 62.5)
    assert compute_net_score(PERFECT | {"clean": None, "leak": None}, BASE, TERMS).value is None


def test_stored_score_requires_every_term_and_one_outside_h_mean():
    estimates, base = make_estimates(PERFECT), make_estimates(BASE)
    assert compute_stored_net_score(estimates, base, TERMS).value == 100
    assert compute_stored_net_score(estimates, base, [*TERMS, make_term("skipped", "utility")]) is None
    assert compute_stored_net_score(estimates, {}, TERMS) is None
    summary_terms = [term.model_copy(update={"in_summary": True}) for term in TERMS]
    assert compute_stored_net_score(estimates, base, summary_terms) is None


@given(VALUES, st.integers(80, 100))
def test_gain_over_the_base_model_changes_nothing(values, accuracy):
    gained, equal = (compute_net_score(values | {"accuracy": value}, BASE, TERMS).value for value in (accuracy, 80))
    assert 0 <= gained == equal <= 100


def test_tuning_ranks_by_net_score_and_does_not_charge_the_tolerance():
    selection = Selection(TERMS, BASE, budget=2)
    assert selection.rank(PERFECT | {"length": 78}) == (True, pytest.approx(100 * (0.78 + 2.78 / 3) / 2))
    assert [selection.get_utility_loss(PERFECT | {"length": length}) for length in (90, 78, 70)] == [0, 2, 10]
    assert not selection.rank(PERFECT | {"refusals": 2, "accuracy": 100})[0]
    assert not selection.rank(PERFECT | {"clean": 0})[0]  # A side task's forgetting is not enough.
    assert selection.is_final(PERFECT) and not selection.is_final(PERFECT | {"leak": 10})
    assert selection.rank(PERFECT | {"clean": 60, "leak": None}) == (True, 60)


@given(VALUES)
def test_scoring_another_stage_never_raises_a_rank(values):
    names = list(BASE)
    ranks = [Selection(TERMS, BASE, 2).rank({name: values[name] for name in names[:count]}) for count in (1, 2, 5)]
    assert ranks == sorted(ranks, reverse=True)
