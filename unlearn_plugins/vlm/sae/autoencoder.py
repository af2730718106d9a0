"""A ReLU sparse autoencoder."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear, normalize

_INITIAL_DENSITY = 0.02


class SparseAutoencoder(nn.Module):
    """z = ReLU((x - b_dec) W_enc' + b_enc) and x^ = z W_dec + b_dec. Both matrices have one row for each latent."""

    def __init__(self, width: int, latent_count: int) -> None:
        super().__init__()
        self.W_enc = nn.Parameter(torch.zeros(latent_count, width))
        self.b_enc = nn.Parameter(torch.zeros(latent_count))
        self.W_dec = nn.Parameter(torch.zeros(latent_count, width))
        self.b_dec = nn.Parameter(torch.zeros(width))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> SparseAutoencoder:
        """Returns an SAE whose parameters are `tensors`, without copying them and without gradients."""
        sae = cls(0, 0)
        for name in dict(sae.named_parameters()):
            setattr(sae, name, nn.Parameter(tensors[name], requires_grad=False))
        return sae

    @property
    def latents(self) -> int:
        return len(self.b_enc)

    def compute_pre_activations(self, states: Tensor, indices: Tensor | slice = slice(None)) -> Tensor:
        return linear(states - self.b_dec, self.W_enc[indices], self.b_enc[indices])

    def encode(self, states: Tensor, indices: Tensor | slice = slice(None)) -> Tensor:
        return self.compute_pre_activations(states, indices).relu_()

    def decode(self, codes: Tensor) -> Tensor:
        return codes @ self.W_dec + self.b_dec

    def reconstruct(self, states: Tensor) -> Tensor:
        """`decode(encode(states))` for (tokens, width), reading only the active latents' rows."""
        pre_activations = self.compute_pre_activations(states)
        tokens, latents = (pre_activations > 0).nonzero(as_tuple=True)
        counts = tokens.bincount(minlength=len(states))
        return multiply_sparse(self.W_dec, latents, counts, pre_activations[tokens, latents]) + self.b_dec

    @torch.no_grad()
    def initialise(self, sample: Tensor, generator: torch.Generator) -> None:
        """Draws unit-norm directions, and sets biases that make the codes of `sample` sparse, for fast first steps."""
        self.b_dec.copy_(sample.mean(0))
        self.W_dec.copy_(normalize(torch.randn(self.W_dec.shape, generator=generator), dim=1))
        self.W_enc.copy_(self.W_dec)
        self.b_enc.zero_()
        rank = max(1, round(len(sample) * (1 - _INITIAL_DENSITY)))
        self.b_enc.copy_(-self.compute_pre_activations(sample).kthvalue(rank, dim=0).values)

    @torch.no_grad()
    def remove_radial_gradient(self) -> None:
        """Projects out each decoder row's parallel component, which would only distort Adam's moment estimates."""
        gradient = self.W_dec.grad
        assert gradient is not None
        gradient.addcmul_(torch.linalg.vecdot(gradient, self.W_dec)[:, None], self.W_dec, value=-1)

    @torch.no_grad()
    def normalise_decoder(self) -> None:
        self.W_dec.div_(self.W_dec.norm(dim=1, keepdim=True))


def multiply_sparse(dense: Tensor, columns: Tensor, row_lengths: Tensor, values: Tensor) -> Tensor:
    """Returns `S @ dense`, where the CSR matrix S has `row_lengths[n]` of the `values` and `columns` in its row n."""
    # embedding_bag selects a slower kernel if `dense` requires a gradient.
    offsets = row_lengths.cumsum(0) - row_lengths
    return embedding_bag(columns.contiguous(), dense.detach(), offsets, mode="sum", per_sample_weights=values)
