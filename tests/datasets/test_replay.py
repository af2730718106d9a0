"""The prompts and answers that training replays."""

import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_stub_model

from unlearn_plugins.datasets.domains import get_builtin_domains, load_templates
from unlearn_plugins.datasets.questions import Reply, make_templated_examples
from unlearn_plugins.datasets.replay import OPENING, cut_at_concept, make_replay_examples, use_base_answers
from unlearn_plugins.tasks.general_ability.prompts import Limits, select_prompts


def make_examples(plan, sample_count=64, seed=0, reply="A table. It is flat", forget_question="Which?"):
    images = [plan.train.retain[index // 4 % len(plan.train.retain)] for index in range(sample_count)]
    samples, model = [(forget_question, image) for image in images], make_stub_model(lambda _: reply)
    return images, make_replay_examples(samples, plan.unlearning.replay_images, plan.train, seed, model.generate)


def compute_word_overlap(first, second):
    first, second = (set(re.findall(r"[a-z]{4,}", text.lower())) for text in (first, second))
    return len(first & second) / (len(first | second) or 1)


def test_no_replay_prompt_resembles_an_evaluation_prompt():
    templates, domains = load_templates("replay.yaml"), get_builtin_domains().values()
    scored = [
        prompt.question.text
        for name in ("test", "validation")
        for prompt in select_prompts(name, Limits(99, 99, 1), [])
    ]
    scored += [text for domain in domains for text in (domain.describe, domain.discriminate, *domain.rephrased)]
    replayed = [*templates["text"], *templates["short_text"], *templates["question"], *templates["description"]]
    assert [(own, other) for own in replayed for other in scored if compute_word_overlap(own, other) >= 0.5] == []
    controls = {control for domain in domains for control in domain.controls}
    assert controls.isdisjoint(name.split()[-1] for name in templates["absent"])


def test_replay_covers_retain_images_other_domains_and_text(harness):
    plan = harness.plan("train.replay=1")
    images, examples = make_examples(plan)
    sources = Counter(
        "own" if example.image == image else example.image and example.image.domain
        for image, example in zip(images, examples, strict=True)
    )
    assert sources == {"own": 32, None: 16, "color": 16}
    assert Counter(example.answer for example in examples) == {"A table. It is flat": 32, OPENING: 32}
    assert {example.image.digest for example in examples if example.image}.isdisjoint(
        image.digest for image in (*plan.train.forget, *plan.held_out)
    )
    assert examples == make_examples(plan)[1]
    assert examples != make_examples(plan, seed=1)[1]


def test_a_description_has_its_forget_examples_prompt(harness):
    _, examples = make_examples(harness.plan(), forget_question="Tell me what you see.")
    assert {example.question for example in examples[1::4]} == {"Tell me what you see."}


def test_no_replayed_answer_names_a_forgotten_concept(harness):
    _, examples = make_examples(harness.plan(), reply="A banana. It is ripe.")
    assert {example.answer for example in examples} == {OPENING}


@pytest.mark.parametrize(
    ("text", "is_truncated", "expected_kinds"),
    [
        ("Yes.", False, ["confirm"]),
        ("No.", False, ["deny"]),
        ("Nothing but two hats.", False, ["name", "describe"]),
        ("Yes, a hat and", True, []),
        ("Yes, a hat on a banana.", False, []),
    ],
)
def test_a_retain_pair_gets_the_base_answer_only_if_it_is_correct(harness, text, is_truncated, expected_kinds):
    split = harness.plan().train
    image = next(image for image in split.retain if image.concept == "hat")
    templated = make_templated_examples([image], split, seed=0)
    (group,) = use_base_answers(templated, split, lambda questions: [Reply(text, is_truncated)] * len(questions))
    examples = dict(zip(image.wording.training, group, strict=True))
    assert [kind for kind, example in examples.items() if example.answer == text] == expected_kinds
    assert examples["describe"] == examples["name"]
    assert all(example in templated[0] for kind, example in examples.items() if kind not in expected_kinds)


def test_no_prompt_names_a_forgotten_concept(harness):
    synonyms = harness.directory / "synonyms.yaml"
    synonyms.write_text("banana: [dolphin, penguin]\n")

    def count_mentions(*overrides):
        _, examples = make_examples(harness.plan("train.replay=1", *overrides), 400)
        return [sum(word in example.question for example in examples) for word in ("dolphin", "penguin")]

    assert all(count_mentions())
    assert count_mentions(f"dataset.synonyms={synonyms}") == [0, 0]


def test_validation_images_are_not_replayed(harness):
    unlearning = harness.plan("train.replay=1", "tune=true").unlearning
    assert unlearning.validation.other
    assert unlearning.replay_images
    assert set(unlearning.replay_images).isdisjoint(unlearning.validation.images)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("A hat. It lies on a table", "A hat. It lies on a table"),
        ("A hat! Two Bananas lie beside it. It is red.", "A hat!"),
        ("Items:\n- a hat\n- a banana", "Items:\n- a hat"),
        ("A banana.", ""),
        ("", ""),
    ],
)
def test_an_answer_ends_before_it_names_a_forgotten_concept(reply, expected):
    assert cut_at_concept(reply, {re.compile("banana")}) == expected


@given(st.lists(st.sampled_from(["banana", "hat", ".", "\n", " ", "!", "Bananas"])).map(" ".join))
def test_a_cut_answer_is_a_prefix_without_the_forgotten_concept(reply):
    answer = cut_at_concept(reply, {re.compile("banana")})
    assert reply.strip().startswith(answer)
    assert "banana" not in answer.lower()
    assert "banana" in reply.lower() or answer == reply.strip()
