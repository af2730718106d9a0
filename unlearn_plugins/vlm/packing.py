"""Packs token sequences into rows. The sequences of one row share their common prefixes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unlearn_plugins.vlm.chat import TokenSequence


@dataclass
class _Row:
    """A prefix tree, stored so that a token's parent always precedes it."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)
    _columns: dict[tuple[int, int], int] = field(default_factory=dict)

    def add_sequence(self, ids: list[int]) -> list[int]:
        """Insert `ids` into the tree, and return the column of each token."""
        path, parent = [], -1
        for position, token in enumerate(ids):
            parent = self._columns.setdefault((parent, token), len(self.ids))
            if parent == len(self.ids):
                self.ids.append(token)
                self.positions.append(position)
            path.append(parent)
        self.paths.append(path)
        return path

    def build_mask(self, width: int) -> Tensor:
        """A token attends to itself and its ancestors. Padding attends to itself, so no softmax is fully masked."""
        on_path = torch.zeros(len(self.paths), width)
        for index, path in enumerate(self.paths):
            on_path[index, path] = 1
        return ((on_path.T @ on_path > 0) | torch.eye(width, dtype=torch.bool)).tril()


@dataclass(frozen=True)
class PackedRows:
    input_ids: Tensor
    position_ids: Tensor
    can_attend: Tensor
    """A boolean mask, shaped (rows, 1, queries, keys)."""
    predictor_indices: Tensor
    """For each scored token, the index in the flattened rows of the position that predicts it."""
    labels: Tensor
    token_indices: Tensor
    """The indices in the flattened rows of all tokens except padding."""

    def build_attention_mask(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Return an additive mask. Eager attention adds any mask to its scores, so a boolean one would mask nothing."""
        is_masked = ~self.can_attend.to(device)
        return torch.zeros(is_masked.shape, dtype=dtype, device=device).masked_fill(is_masked, torch.finfo(dtype).min)


def pack_sequences(sequences: Sequence[TokenSequence], row_keys: Sequence[Hashable], padding_id: int) -> PackedRows:
    """Put sequences with equal `row_keys` in one row. Rows are ordered by the first occurrence of their key."""
    rows = {key: _Row() for key in row_keys}
    # The last token of a sequence predicts no label, so it is omitted.
    paths = [rows[key].add_sequence(sequence.ids[:-1]) for sequence, key in zip(sequences, row_keys, strict=True)]
    width = max(len(row.ids) for row in rows.values())
    offsets = {key: index * width for index, key in enumerate(rows)}
    predictor_indices = [
        offsets[key] + path[index - 1]
        for sequence, key, path in zip(sequences, row_keys, paths, strict=True)
        for index in sequence.scored_indices
    ]
    return PackedRows(
        input_ids=pad_sequence([torch.tensor(row.ids) for row in rows.values()], True, padding_id),
        position_ids=pad_sequence([torch.tensor(row.positions) for row in rows.values()], True),
        can_attend=torch.stack([row.build_mask(width) for row in rows.values()])[:, None],
        predictor_indices=torch.tensor(predictor_indices),
        labels=torch.tensor([sequence.ids[index] for sequence in sequences for index in sequence.scored_indices]),
        token_indices=torch.cat([torch.arange(len(row.ids)) + offsets[key] for key, row in rows.items()]),
    )
