"""Saves and loads a trained SAE."""

from dataclasses import asdict, dataclass
from typing import Any

from safetensors.torch import load_file, save

from unlearn_plugins.utils.atomic_writing import write_bytes_atomically, write_json
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import file_digest
from unlearn_plugins.vlm.block import VisionBlock
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.directory import FORMAT, SaeDirectory
from unlearn_plugins.vlm.sae.hook_point import HookPoint


@dataclass(frozen=True)
class TrainedSae:
    autoencoder: SparseAutoencoder
    hook_point: HookPoint
    metadata: dict[str, Any]
    """The SAE's path, digest, training settings and quality metrics."""


def save_sae(directory: SaeDirectory, sae: SparseAutoencoder, hook_point: HookPoint, metadata: dict[str, Any]) -> None:
    weights = {name: weight.cpu() for name, weight in sae.state_dict().items()}
    write_bytes_atomically(directory.weights_file, save(weights))
    document = {"format": FORMAT, "digest": file_digest(directory.weights_file), **metadata, "site": asdict(hook_point)}
    write_json(directory.metadata_file, document)  # After the weights, since it is the completion marker.
    directory.checkpoint_file.unlink(missing_ok=True)


def load_sae(directory: SaeDirectory, block: VisionBlock) -> TrainedSae:
    """Loads the SAE onto the CPU. Raises if it is damaged, or was trained on another block than `block`."""
    metadata = directory.read_metadata()
    hook_point = HookPoint(**metadata.pop("site"))
    hook_point.validate_block(block, f"The SAE in {directory.path}")
    if file_digest(directory.weights_file) != metadata["digest"]:
        raise UnlearnError(f"{directory.weights_file} is damaged. Delete {directory.path} to train the SAE again.")
    autoencoder = SparseAutoencoder.from_tensors(load_file(directory.weights_file))
    return TrainedSae(autoencoder, hook_point, {"path": str(directory.path), **metadata})
