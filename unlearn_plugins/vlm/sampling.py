"""Samples tokens with one random generator per question, so that a reply does not depend on its batch or its rank."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor

from unlearn_plugins.datasets.questions import Question


class TokenSampler(LogitsProcessor):
    """The Gumbel-max trick: the argmax of `logits + temperature * noise` follows `softmax(logits / temperature)`.

    Unlike inverting the cumulative distribution, it selects another token after a rounding error only at a near tie.
    """

    def __init__(self, questions: Sequence[Question]) -> None:
        self._temperatures = [question.temperature for question in questions]
        self._generators = {
            index: np.random.default_rng(question.seed)
            for index, question in enumerate(questions)
            if question.temperature
        }

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.add_noise(scores, range(len(scores)))

    def add_noise(self, logits: Tensor, question_indices: Iterable[int]) -> Tensor:
        """`question_indices` has the question of each row of `logits`. A greedy question's row is unchanged."""
        if not self._generators:
            return logits
        noise = np.zeros(logits.shape, np.float32)
        for row, index in enumerate(question_indices):
            if index in self._generators:
                noise[row] = self._generators[index].gumbel(scale=self._temperatures[index], size=logits.shape[1])
        return logits.float() + torch.from_numpy(noise).to(logits.device)
