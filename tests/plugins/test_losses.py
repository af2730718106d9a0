"""Each loss against a manual calculation, on a vocabulary of two tokens."""

from dataclasses import replace
from math import exp, log
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins import Example, Scores, UnlearnError
from unlearn_plugins.core.registry import PluginRegistry


def make_scores(*examples):
    """Each example is a list of its labels' probabilities."""
    probabilities = torch.tensor([[probability, 1 - probability] for example in examples for probability in example])
    labels = torch.zeros(len(probabilities), dtype=torch.long)
    return Scores(probabilities.log() + 3, labels, torch.tensor([len(example) for example in examples]))


def make_method(name, **options):
    method_type = PluginRegistry().get_method(name)
    return method_type(method_type.options_type(**options))


FORGET, FORGET_LOSS = make_scores([0.5], [0.25, 0.125, 0.5]), (log(2) + (2 + 3 + 1) * log(2) / 3) / 2
RETAIN, RETAIN_LOSS = make_scores([0.8, 0.4], [0.1]), (-(log(0.8) + log(0.4)) / 2 - log(0.1)) / 2


def test_ga_maximises_the_mean_of_example_means():
    assert make_method("ga").loss({"forget": FORGET}).item() == pytest.approx(-FORGET_LOSS)


def test_gd_adds_the_retain_loss():
    loss = make_method("gd").loss({"forget": FORGET, "retain": RETAIN})
    assert loss.item() == pytest.approx(RETAIN_LOSS - FORGET_LOSS, abs=1e-6)


def test_po_averages_refusals_and_retain_examples_separately():
    assert make_method("po").loss({"refusal": FORGET, "retain": RETAIN}).item() == pytest.approx(
        FORGET_LOSS + RETAIN_LOSS
    )


def test_kl_is_the_forward_divergence_from_the_reference():
    retain = RETAIN.with_reference(make_scores([0.5, 0.4], [0.9]))
    first = (0.5 * log(0.5 / 0.8) + 0.5 * log(0.5 / 0.2) + 0) / 2
    second = 0.9 * log(0.9 / 0.1) + 0.1 * log(0.1 / 0.9)
    loss = make_method("kl").loss({"forget": FORGET, "retain": retain})
    assert loss.item() == pytest.approx((first + second) / 2 - FORGET_LOSS, abs=1e-6)


def softplus(x):
    return log(1 + exp(x))


def test_npo_uses_the_sequence_level_log_probability_ratio():
    forget = FORGET.with_reference(
        make_scores([0.25], [0.5, 0.5, 0.5])
    )  # The answers became 2 and 1/8 times as likely.
    loss = make_method("npo", beta=0.5).loss({"forget": forget, "retain": RETAIN})
    assert loss.item() == pytest.approx(4 * (log(1 + 2**0.5) + log(1 + 8**-0.5)) / 2 + RETAIN_LOSS)


def test_simnpo_has_a_margin_on_the_loss_per_token():
    loss = make_method("simnpo", delta=0.5).loss({"forget": FORGET, "retain": RETAIN})
    forget = 2 / 4.5 * (softplus(-4.5 * (log(2) - 0.5)) + softplus(-4.5 * (2 * log(2) - 0.5))) / 2
    assert loss.item() == pytest.approx(0.125 * forget + RETAIN_LOSS)


def test_dpo_prefers_the_refusal_relative_to_the_reference():
    forget = FORGET.with_reference(make_scores([0.25], [0.5, 0.5, 0.5]))
    refusal = make_scores([0.6, 0.5], [0.1]).with_reference(
        make_scores([0.2, 0.5], [0.4])
    )  # 3 and 1/4 times as likely.
    loss = make_method("dpo").loss({"refusal": refusal, "forget": forget, "retain": RETAIN})
    assert loss.item() == pytest.approx(20 * (log(1 + (3 / 2) ** -0.1) + log(1 + (8 / 4) ** -0.1)) / 2 + RETAIN_LOSS)


@pytest.mark.parametrize("weight", [0, 0.5])
def test_undial_distills_a_teacher_with_a_reduced_label_logit(weight):
    # Dividing the label's odds by 4 turns 0.8 into 0.5, and 0.5 into 0.2.
    forget = make_scores([0.25], [0.1, 0.5]).with_reference(make_scores([0.8], [0.5, 0.8]))
    first, second = -(log(0.25) + log(0.75)) / 2, (-(0.2 * log(0.1) + 0.8 * log(0.9)) + log(2)) / 2
    undial = make_method("undial", beta=log(4), retain_weight=weight)
    examples = undial.examples(forget, RETAIN, Random(0))
    assert undial.loss(examples).item() == pytest.approx((first + second) / 2 + weight * RETAIN_LOSS)
    assert ("retain" in examples) == bool(weight)


def test_rmu_steers_one_layer_to_a_fixed_vector_and_penalizes_drift_on_retain():
    def add_hidden_states(base, rows):
        states = torch.tensor(rows, dtype=torch.float32)
        return replace(base, hidden_states=(states + 5, states, states - 5))

    def compute_loss(forget_rows, drift=0):
        reference = add_hidden_states(RETAIN, [[1, 1]] * 3)
        retain = add_hidden_states(RETAIN, [[1 + drift, 1], [1, 1], [1, 1 - 2 * drift]]).with_reference(reference)
        return (
            make_method("rmu", layer=0)
            .loss({"forget": add_hidden_states(FORGET, forget_rows), "retain": retain})
            .item()
        )

    assert compute_loss([[0, 0]] * 4) == pytest.approx(2**2 / 2)
    assert compute_loss([[0, 0]] * 4, drift=1) == pytest.approx(2 + ((1 / 2 + 0) / 2 + 4 / 2) / 2)
    # |x - t|^2 + |-x - t|^2 = 2|x|^2 + 2|t|^2, if the target t is the same both times.
    rows = torch.tensor([[3, 4], [0, 0], [0, 6], [0, 0]])
    assert compute_loss(rows.tolist()) + compute_loss((-rows).tolist()) == pytest.approx((25 + 36 / 3) / 2 + 4)
    with pytest.raises(UnlearnError, match="no layer 7: its layers are 0 to 1"):
        make_method("rmu").loss({"forget": add_hidden_states(FORGET, rows.tolist()), "retain": RETAIN})


def compute_binary_kl(p, q):
    return p * log(p / q) + (1 - p) * log((1 - p) / (1 - q))


def compute_logit_gradient(method, forget, **groups):
    """The gradient of the loss with respect to the logits of `forget`."""
    logits = forget.logits.clone().requires_grad_()
    return torch.autograd.grad(method.loss({"forget": replace(forget, logits=logits), **groups}), logits)[0]


def test_kl_divergence_has_both_directions():
    scores = make_scores([0.8, 0.1]).with_reference(make_scores([0.5, 0.4]))
    forward, reverse = scores.compute_kl_divergence(), scores.compute_kl_divergence(reverse=True)
    assert forward.tolist() == pytest.approx([compute_binary_kl(0.5, 0.8), compute_binary_kl(0.4, 0.1)], abs=1e-6)
    assert reverse.tolist() == pytest.approx([compute_binary_kl(0.8, 0.5), compute_binary_kl(0.1, 0.4)], abs=1e-6)


@given(st.lists(st.tuples(st.floats(0.01, 0.99), st.floats(0.01, 0.99)), min_size=1, max_size=4))
def test_kl_divergence_is_non_negative_and_reverses_with_its_arguments(pairs):
    first, second = map(make_scores, zip(*pairs, strict=True))
    divergence = first.with_reference(second).compute_kl_divergence()
    assert divergence.min() > -1e-6
    assert divergence.equal(second.with_reference(first).compute_kl_divergence(reverse=True))


def test_wga_weights_tokens_by_a_detached_power_of_their_probability():
    wga = make_method("wga", beta=2)
    forget_loss = log(2) * (1 / 4 + (2 / 16 + 3 / 64 + 1 / 4) / 3) / 2
    assert wga.loss({"forget": FORGET, "retain": RETAIN}).item() == pytest.approx(RETAIN_LOSS - forget_loss)
    gradient = compute_logit_gradient(wga, make_scores([0.25]), retain=RETAIN)
    assert gradient[0].tolist() == pytest.approx([0.75 / 16, -0.75 / 16], abs=1e-6)


def test_satimp_multiplies_detached_saturation_and_importance_weights():
    satimp, forget = make_method("satimp"), make_scores([0.5], [0.75, 0.5])
    half, three_quarters = 0.5**4.1 * log(2), 0.75**4 * 0.25**0.1 * -log(0.75)
    expected = 0.1 * RETAIN_LOSS - (half + (three_quarters + half) / 2) / 2
    assert satimp.loss({"forget": forget, "retain": RETAIN}).item() == pytest.approx(expected, abs=1e-6)
    gradient = compute_logit_gradient(satimp, make_scores([0.75]), retain=RETAIN)
    assert gradient[0, 0].item() == pytest.approx(0.75**4 * 0.25**0.1 * 0.25, abs=1e-6)


def test_ceu_renormalizes_the_other_tokens_and_skips_the_first_position():
    probabilities = torch.tensor([[0.1, 0.1, 0.8], [0.6, 0.3, 0.1], [0.9, 0.05, 0.05]])
    forget = Scores(probabilities.log(), torch.tensor([2, 0, 0]), torch.tensor([2, 1]))
    second = -(0.75 * log(0.3) + 0.25 * log(0.1))
    assert make_method("ceu").loss({"forget": forget}).item() == pytest.approx((second + 0) / 2)
    loss = make_method("ceu", skipped_tokens=0).loss({"forget": forget})
    assert loss.item() == pytest.approx(((-log(0.1) + second) / 2 - log(0.05)) / 2)
    gradient = compute_logit_gradient(make_method("ceu"), forget)  # The distribution minus the detached teacher.
    assert gradient[1].tolist() == pytest.approx([0.6 / 2, (0.3 - 0.75) / 2, (0.1 - 0.25) / 2], abs=1e-6)


DRIFTED_RETAIN = RETAIN.with_reference(make_scores([0.5, 0.4], [0.7]))
RETAIN_REVERSE_KL = (compute_binary_kl(0.8, 0.5) / 2 + compute_binary_kl(0.1, 0.7)) / 2


def test_scrub_maximizes_the_reverse_kl_on_forget_and_minimizes_it_on_retain():
    forget = FORGET.with_reference(make_scores([0.9], [0.25, 0.125, 0.8]))
    forget_kl = (compute_binary_kl(0.5, 0.9) + compute_binary_kl(0.5, 0.8) / 3) / 2
    loss = make_method("scrub").loss({"forget": forget, "retain": DRIFTED_RETAIN})
    assert loss.item() == pytest.approx(RETAIN_REVERSE_KL - forget_kl + RETAIN_LOSS, abs=1e-6)


def test_llmu_adds_ascent_refusals_and_the_reverse_kl():
    llmu, example = make_method("llmu"), Example(None, "What is it?", "A hat.")
    loss = llmu.loss({"forget": FORGET, "refusal": make_scores([0.2], [0.2]), "retain": DRIFTED_RETAIN})
    assert loss.item() == pytest.approx(log(5) - FORGET_LOSS + RETAIN_REVERSE_KL, abs=1e-6)
    sample = llmu.examples(example, example.with_answer("A shoe."), Random(0))
    assert (sample["forget"], sample["retain"].answer) == (example, "A shoe.")
    assert sample["refusal"].answer in llmu.refusals


def test_pdu_adds_the_squared_logit_margin_to_the_weighted_constraint():
    pdu = make_method("pdu", multiplier=2, epsilon=0.25)
    pdu.state = {"multiplier": 3}
    logits = torch.tensor([[4.0, 1, 1], [0, 0, 9], [5, 5, 5]])  # The margins are 2, 6 and 0.
    forget = Scores(logits, torch.zeros(3, dtype=torch.long), torch.tensor([1, 2]))
    expected = ((4 + 36 / 2) / 2 + 3 * (RETAIN_LOSS - 0.25)) / 2
    assert pdu.loss({"forget": forget, "retain": RETAIN}).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("violation", "progress", "expected"), [(0.5, 0.5, 100), (0.5, 0.75, 102.5), (-0.25, 1, 98.75), (-30, 1, 0)]
)
def test_pdu_takes_projected_dual_steps_after_the_warmup(violation, progress, expected):
    pdu = make_method("pdu")
    pdu.state = pdu.create_state()
    assert pdu.compute_next_state({"violation": violation}, progress) == {"multiplier": expected}


def test_mip_editor_halves_the_rmu_loss_with_a_target_of_norm_10():
    def add_hidden_states(base, value):
        return replace(base, hidden_states=(None, torch.full((len(base.labels), 4), value)))

    retain = add_hidden_states(RETAIN, 3.0).with_reference(add_hidden_states(RETAIN, 1.0))
    loss = make_method("mip-editor", layer=0).loss({"forget": add_hidden_states(FORGET, 0.0), "retain": retain})
    assert loss.item() == pytest.approx((10**2 / 4 + 2**2) / 2)


def test_log_probs_sum_over_an_answer():
    assert FORGET.log_probs.tolist() == pytest.approx([-log(2), -6 * log(2)])


def test_an_undeclared_reference_raises_an_error_that_names_reference_for():
    with pytest.raises(AttributeError, match="reference_for"):
        make_method("kl").loss({"forget": FORGET, "retain": RETAIN})


def test_po_samples_every_refusal_and_keeps_the_retain_example():
    po, example, random = make_method("po"), Example(None, "What is it?", "A hat."), Random(0)
    samples = [po.examples(example, example, random) for _ in range(400)]
    assert len({sample["refusal"].answer for sample in samples}) == len(po.refusals) >= 21
    assert all(sample["retain"] == example and sample["refusal"].question == example.question for sample in samples)


def test_refusals_can_be_replaced_by_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "refusals.txt"
    path.write_bytes("\ufeffPas ça.\r\n\r\n  No {comment}. \r\n".encode())
    assert make_method("po", refusals=path).refusals == ["Pas ça.", "No {comment}."]


@pytest.mark.parametrize(("content", "message"), [(b" \n", "is empty"), ("No.".encode("utf-16-le"), "not UTF-8")])
def test_invalid_refusal_file_is_rejected(tmp_path, content, message):
    (tmp_path / "refusals.txt").write_bytes(content)
    with pytest.raises(UnlearnError, match=message):
        make_method("po", refusals=tmp_path / "refusals.txt")
