"""The least-squares edit of a projection, which UCE and MACE share."""

import torch
from torch import Tensor


class Regression:
    """Minimises Σ ‖W·eᵢ - vᵢ‖² + Σ ‖W·pⱼ - W₀·pⱼ‖² + λ‖W - W_c‖², for any number of layers with the same eᵢ and pⱼ."""

    def __init__(self, inputs: Tensor, preserved: Tensor, ridge: float) -> None:
        """`inputs` and `preserved` are (rows, width). Scale each row by the square root of its weight."""
        self._device = inputs.device
        self._inputs, preserved = inputs.cpu().double(), preserved.cpu().double()
        self._covariance = preserved.T @ preserved
        gram = self._inputs.T @ self._inputs + self._covariance + ridge * torch.eye(inputs.shape[1])
        # With `ridge=0`, the pseudoinverse leaves the weights unchanged in directions that no row spans.
        self._inverse = torch.linalg.pinv(gram, hermitian=True)

    def solve(self, targets: Tensor, original: Tensor, current: Tensor) -> Tensor:
        """`targets` is (rows, outputs). `original`, `current` and the result are (outputs, width)."""
        targets, original, current = (tensor.detach().cpu().double() for tensor in (targets, original, current))
        residual = (targets - self._inputs @ current.T).T @ self._inputs + (original - current) @ self._covariance
        return (current + residual @ self._inverse).float().to(self._device)
