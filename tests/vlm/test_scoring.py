"""The values that `Scores` exposes."""

import torch

from unlearn_plugins.datasets.questions import make_templated_examples
from unlearn_plugins.vlm.scoring import score_examples


def test_hidden_states_align_with_the_logits(harness):
    plan, model = harness.load()
    forget, retain = make_templated_examples([plan.train.forget[0], plan.train.retain[0]], plan.train, 0)
    scores = score_examples(model.network, model, {"a": forget, "b": retain}, plan.recipe, hidden_states=True)["b"]
    assert len(scores.hidden_states) == 3
    torch.testing.assert_close(model.network.lm_head(scores.hidden_states[-1]), scores.logits)
