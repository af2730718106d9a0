"""The groups of U-Net parameters that methods train."""

from collections.abc import Callable
from typing import Any, Literal

lazy from torch import Tensor

Group = Literal["kv", "xattn", "noxattn", "full"]

GROUPS: dict[Group, Callable[[str], bool]] = {
    "kv": lambda name: name.replace(".base_layer", "").endswith(("attn2.to_k.weight", "attn2.to_v.weight")),
    "xattn": lambda name: "attn2" in name,
    "noxattn": lambda name: (
        "attn2" not in name and not name.startswith(("time_embedding.", "conv_norm_out.", "conv_out."))
    ),
    "full": lambda name: True,
}


def make_trainable(
    unet: Any, group: Group, is_included: Callable[[str], bool] = lambda name: True
) -> dict[str, Tensor]:
    """Clones the selected parameters before enabling gradients, because copies of a model share their storage."""
    weights = {name: weight for name, weight in unet.named_parameters() if GROUPS[group](name) and is_included(name)}
    for weight in weights.values():
        weight.data = weight.data.clone()
        weight.requires_grad_()
    return weights
