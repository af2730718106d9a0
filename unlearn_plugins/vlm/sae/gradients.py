"""The SAE's training loss and its gradient, by autograd or by sparse operations on the active latents."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder, multiply_sparse

_MAX_SPARSE_DENSITY = 0.15  # Above this fraction of active latents, dense matmuls are faster.
_SUM_MODE = 0  # ATen's enum value for embedding_bag(mode="sum").
_EPSILON = 1e-6


@dataclass(frozen=True)
class BackwardResult:
    loss: Tensor
    residual: Tensor
    """The input minus its reconstruction."""
    activation_counts: Tensor
    """For each latent, the number of tokens on which it is active."""


def compute_scaled_error(error: Tensor, target: Tensor) -> Tensor:
    """Divides each squared error by its token's L2 norm. `sae.l1` is calibrated for this scale."""
    return error.square() / target.norm(dim=1, keepdim=True).clamp(min=_EPSILON)


def run_dense_backward(sae: SparseAutoencoder, states: Tensor, l1: float) -> BackwardResult:
    codes = sae.encode(states)
    residual = states - sae.decode(codes)
    loss = compute_scaled_error(residual, states).mean() + l1 * codes.sum(1).mean()
    sae.zero_grad()
    loss.backward()
    return BackwardResult(loss.detach(), residual.detach(), (codes > 0).sum(0))


@torch.no_grad()
def run_sparse_backward(sae: SparseAutoencoder, states: Tensor, l1: float) -> BackwardResult:
    """Equivalent to `run_dense_backward`, with one dense matmul instead of six."""
    token_count, centred = len(states), states - sae.b_dec
    pre_activations = torch.addmm(sae.b_enc[:, None], sae.W_enc, centred.T)
    latents, tokens = (pre_activations > 0).nonzero(as_tuple=True)
    codes = pre_activations[latents, tokens]
    activation_counts = latents.bincount(minlength=sae.latents)

    token_order, latent_counts = tokens.argsort(stable=True), tokens.bincount(minlength=token_count)
    residual = centred - multiply_sparse(sae.W_dec, latents[token_order], latent_counts, codes[token_order])
    loss = compute_scaled_error(residual, states).mean() + l1 * codes.sum() / token_count

    grad_output = residual * (-2 / residual.numel()) / states.norm(dim=1, keepdim=True).clamp(min=_EPSILON)
    # One dot product per active (latent, token) pair, without gathering the rows.
    offsets = activation_counts.cumsum(0) - activation_counts
    grad_codes = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        sae.W_dec.detach(), grad_output, tokens.contiguous(), offsets, latents.contiguous(), _SUM_MODE
    ).add_(l1 / token_count)
    sae.W_dec.grad = multiply_sparse(grad_output, tokens, activation_counts, codes)
    sae.W_enc.grad = multiply_sparse(centred, tokens, activation_counts, grad_codes)
    sae.b_enc.grad = torch.zeros_like(sae.b_enc).index_add_(0, latents, grad_codes)
    sae.b_dec.grad = grad_output.sum(0) - sae.b_enc.grad @ sae.W_enc
    return BackwardResult(loss, residual, activation_counts)


def run_backward(sae: SparseAutoencoder, states: Tensor, l1: float, density: float) -> BackwardResult:
    """Sets the gradients of `sae`. `density` is the fraction of latents that were active in the previous step."""
    return (run_sparse_backward if density < _MAX_SPARSE_DENSITY else run_dense_backward)(sae, states, l1)


def compute_ghost_loss(sae: SparseAutoencoder, states: Tensor, residual: Tensor, dead_latents: Tensor) -> Tensor:
    """Jermyn and Templeton's ghost gradients: dead latents, with exp instead of ReLU, regress the residual."""
    # Subtracting the maximum prevents overflow in exp, and the rescaling below cancels it.
    pre_activations = sae.compute_pre_activations(states, dead_latents)
    prediction = (pre_activations - pre_activations.detach().amax(1, keepdim=True)).exp() @ sae.W_dec[dead_latents]
    scale = residual.norm(dim=1, keepdim=True) / (2 * prediction.norm(dim=1, keepdim=True) + _EPSILON)
    errors = compute_scaled_error(prediction * scale.detach() - residual, residual).mean(1)
    return (errors * (compute_scaled_error(residual, states).mean(1) / (errors + _EPSILON)).detach()).mean()
