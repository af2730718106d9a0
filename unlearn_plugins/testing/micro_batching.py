"""Detects whether a fit depends on `train.micro_batch_size`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from unlearn_plugins.config.schema import Train
from unlearn_plugins.core.method import Method
from unlearn_plugins.diffusion.methods import ErasureMethod
lazy from unlearn_plugins.diffusion.erasure import Erasure


@contextmanager
def record_splittable_batches(method: Method) -> Iterator[list[int]]:
    """Yields a list that receives the size of each batch to which `method` applies `train.micro_batch_size`."""
    batch_sizes: list[int] = []
    with pytest.MonkeyPatch.context() as patch:
        # Every erasure reads the key for its out-of-memory message, so only a call of `split_loss` counts.
        if isinstance(method, ErasureMethod):
            split_loss = Erasure.split_loss

            def record_split(erasure: Erasure, term: Any, batch: Any, texts: Sequence[str], scale: float = 1) -> Any:
                batch_sizes.append(len(texts))
                return split_loss(erasure, term, batch, texts, scale)

            patch.setattr(Erasure, "split_loss", record_split)
        else:

            def record_read(settings: Train) -> int | None:
                batch_sizes.append(settings.batch_size)
                return vars(settings)["micro_batch_size"]

            patch.setattr(Train, "micro_batch_size", property(record_read), raising=False)
        yield batch_sizes
