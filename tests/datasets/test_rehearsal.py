import pytest
from dataset_support import load_splits

from unlearn_plugins.datasets.domains import get_builtin_domains
from unlearn_plugins.datasets.questions import Reply, make_templated_examples
from unlearn_plugins.datasets.rehearsal import add_rehearsal_pairs


@pytest.mark.parametrize(
    ("reply", "expected_answer"),
    [
        ("It is brown. It has a", "It is brown."),
        ("It is brown and", None),
        ("1. Brown", None),
        ("Brown", "Brown"),
        ("Two dresses.", None),
    ],
)
def test_rehearsal_replaces_one_pair_with_a_complete_sentence_from_another_domain(
    domain_directory, reply, expected_answer
):
    train, _ = load_splits(domain_directory, "dress")
    before = make_templated_examples(train.retain, train, seed=0)
    after = add_rehearsal_pairs(
        before, train, 0, lambda questions: [Reply(reply, truncated=reply != expected_answer)] * len(questions)
    )
    for old_group, new_group in zip(before, after, strict=True):
        added = set(new_group) - set(old_group)
        assert len(new_group) == 4
        assert [example.answer for example in added] == ([expected_answer] if expected_answer else [])
        assert {example.question for example in added} <= {
            *get_builtin_domains()["color"].rehearsal,
            *get_builtin_domains()["material"].rehearsal,
        }
