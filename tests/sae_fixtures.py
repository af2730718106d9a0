"""Small SAEs and model variants that the SAE tests share."""

import torch

from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder

FAMILY_VARIANTS = [(name, "seed=0") for name in ("idefics3", "smolvlm2", "llava", "mllama", "qwen")]
FAMILY_VARIANTS += [("idefics3", "tiling=true")]
KNOWN_STATES = torch.tensor([[3.0, 4.0], [0.0, -2.0]])


def make_random_sae(width=16):
    torch.manual_seed(0)
    shapes = {"W_enc": (32, width), "b_enc": (32,), "W_dec": (32, width), "b_dec": (width,)}
    return SparseAutoencoder.from_tensors({name: torch.randn(shape) / 4 for name, shape in shapes.items()})


def make_known_sae():
    """It encodes KNOWN_STATES as (2, 3, 0) and (0, 0, 0), and reconstructs them as (3, 3) and (1, 0)."""
    weights = {
        "W_enc": [[1.0, 0], [0, 1], [-1, 0]],
        "b_enc": [0.0, -1, -2],
        "W_dec": [[1.0, 0], [0, 1], [0, -1]],
        "b_dec": [1.0, 0],
    }
    return SparseAutoencoder.from_tensors({name: torch.tensor(rows) for name, rows in weights.items()}).requires_grad_()
