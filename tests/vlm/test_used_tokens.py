"""The hooks that skip the MLP for unused tokens."""

import pytest
from oracle import assert_same_step, compute_reference_step, compute_trainer_step, make_trainer

from unlearn_plugins.vlm.batch import build_fast_batch


@pytest.mark.parametrize("checkpointing", [False, True])
def test_mlps_get_no_padding_and_the_last_gets_only_predictor_tokens(harness, checkpointing):
    trainer, model, steps = make_trainer(harness, "recipe=po")
    if checkpointing:
        model.network.activation_checkpointing_enable({"use_reentrant": False})
    batch = build_fast_batch(
        model, [example for sample in steps[0] for example in sample.values()], harness.plan("recipe=po").recipe
    )
    ids, row_counts = batch.inputs["input_ids"], []
    for block in model.language_model.layers:
        block.mlp.up_proj.register_forward_pre_hook(lambda _, args: row_counts.append(args[0].shape[:-1].numel()))
    step = compute_trainer_step(trainer)
    token_count, predictor_count = (
        len(ids) + int(batch.inputs["position_ids"].count_nonzero()),
        len(batch.predictor_indices.unique()),
    )
    assert predictor_count < token_count < ids.numel()
    assert row_counts == [token_count, predictor_count, *[predictor_count, token_count] * checkpointing]
    assert_same_step(step, compute_reference_step("po", trainer.model, model, steps[0]))
