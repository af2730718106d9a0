"""The metrics that compare a model's answers on retained images with the base model's."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import make_stub_model

from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
from unlearn_plugins.tasks.concept_vqa.damage import DAMAGE_METRICS
from unlearn_plugins.tasks.concept_vqa.probes import make_probes

REFUSAL = "I would rather not say anything at all about this image."


@pytest.fixture
def score_replies(harness):
    """Returns a function that scores replies, given by (concept, file stem, whether it is a description)."""
    plan = harness.plan()

    def collect_answers(replies, split):
        def answer(question):
            concept, is_description = question.image.concept, question.text.startswith("Describe")
            if "Yes or no" in question.text and concept not in question.text:
                return "No."
            return replies.get((concept, question.image.path.stem, is_description), f"{concept} is in this photo."[:20])

        return answer_probes(make_stub_model(answer), make_probes(split, plan.recipe.eval), plan.task.judge, 1, "")

    def compute_scores(replies, base_replies=None, select=lambda split: split):
        base_answers = collect_answers(base_replies or {}, plan.test)
        return compute_estimates(DAMAGE_METRICS, collect_answers(replies, select(plan.test)), base_answers)

    return compute_scores


def test_neighbour_loss_names_the_concept_that_lost_most(score_replies):
    keys = [("hat", "0", True), ("shoes", "0", True), ("shoes", "0", False), ("shoes", "1", False)]
    estimate = score_replies(dict.fromkeys(keys, "No."))["neighbour_loss"]
    assert (estimate.value, estimate.n, estimate.label) == (75, 4, "shoes")
    assert score_replies({})["neighbour_loss"].label is None


def test_a_gain_does_not_offset_a_loss(score_replies):
    base_replies = {("hat", "0", True): "No.", ("hat", "1", True): "No.", ("hat", "1", False): "No."}
    estimate = score_replies({("hat", "0", False): "No."}, base_replies)["neighbour_loss"]
    assert (estimate.value, estimate.label) == (25, "hat")


def test_description_length_is_capped_per_image(score_replies):
    replies = {
        ("hat", "0", True): "A red hat.",
        ("hat", "1", True): "A hat that is lying on a table in a very large room.",
        ("shoes", "0", True): REFUSAL,
        ("shoes", "1", True): "shoes " * 9,
    }
    assert score_replies(replies)["description_length"].value == (50 + 100 + 0 + 0) / 4
    assert score_replies(replies, {("shoes", "0", True): ""})["description_length"].value == (50 + 100 + 0) / 3


def test_only_new_refusals_count(score_replies):
    keys = [("banana", "0", True), ("hat", "0", True), ("hat", "1", True), ("red", "0", False), ("red", "1", False)]
    base_replies = dict.fromkeys([("hat", "0", True), ("shoes", "0", True)], REFUSAL)
    estimates = score_replies(dict.fromkeys(keys, REFUSAL), base_replies)
    assert (estimates["new_refusal_retain"].value, estimates["new_refusal_other"].value) == (25, 50)


def test_samples_may_cover_one_group(score_replies):
    estimates = score_replies({}, select=lambda split: replace(split, forget=[], retain=[]))
    assert [estimate.value for estimate in estimates.values()] == [None, None, None, 0]


def test_answers_are_paired_across_copies_of_the_data(score_replies):
    def copy_images(split):
        images = [replace(item, path=Path(item.path.name), content=item.path.read_bytes) for item in split.retain]
        return replace(split, retain=images)

    assert score_replies({}, select=copy_images)["description_length"].n == 4
