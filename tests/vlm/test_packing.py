"""The attention masks, positions and labels of packed rows."""

from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.vlm.chat import TokenSequence
from unlearn_plugins.vlm.packing import pack_sequences


@given(st.lists(st.tuples(st.lists(st.integers(1, 3), min_size=2, max_size=8), st.integers(0, 2)), min_size=1))
def test_every_packed_prediction_attends_to_exactly_its_prefix(keyed_sequences):
    sequences = [TokenSequence(ids, list(range(1, len(ids)))) for ids, _ in keyed_sequences]
    packed = pack_sequences(sequences, [key for _, key in keyed_sequences], padding_id=0)
    expected = [
        (sequence.ids[:index], sequence.ids[index]) for sequence in sequences for index in sequence.scored_indices
    ]
    predictors = packed.predictor_indices.tolist()
    for predictor, label, (prefix, token) in zip(predictors, packed.labels, expected, strict=True):
        row, column = divmod(predictor, packed.input_ids.shape[1])
        mask = packed.can_attend[row, 0, column]
        assert packed.input_ids[row, mask].tolist() == prefix
        assert packed.position_ids[row, mask].tolist() == list(range(len(prefix)))
        assert label == token
