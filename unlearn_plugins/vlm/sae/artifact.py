"""Saves and loads a latent edit, and attaches it to a model as a forward hook."""

from dataclasses import asdict
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from unlearn_plugins.runtime.weight_checks import forbid_saving
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically, write_json
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import file_digest
from unlearn_plugins.utils.text_files import read_versioned
from unlearn_plugins.vlm.block import VisionBlock
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.edit import Change, LatentEdit
from unlearn_plugins.vlm.sae.hook_point import HookPoint

_FORMAT = 1
_METADATA_FILE, _TENSOR_FILE = "edit.json", "edit.safetensors"


def save_edit(edit: LatentEdit, hook_point: HookPoint, directory: Path, *, tiling: bool) -> None:
    edit = edit.prune_latents()
    groups = {str(index): change.get_tensors() for index, change in enumerate(edit.changes.values())}
    tensors = {
        f"{prefix}.{name}": tensor.detach().cpu().clone()
        for prefix, group in ({"sae": edit.sae.state_dict()} | groups).items()
        for name, tensor in group.items()
    }
    write_bytes_atomically(directory / _TENSOR_FILE, save(tensors))
    metadata = {
        "format": _FORMAT,
        "concepts": list(edit.changes),
        "keeps_error": edit.keeps_error,
        "digest": file_digest(directory / _TENSOR_FILE),
        "tiling": tiling,
        "site": asdict(hook_point),
    }
    write_json(directory / _METADATA_FILE, metadata)


def load_edit(directory: Path) -> tuple[LatentEdit, HookPoint]:
    if not (directory / _METADATA_FILE).is_file():
        raise UnlearnError(f"{directory} has no {_METADATA_FILE}. Pass the artifact directory of an SAE method's run.")
    metadata = read_versioned(directory / _METADATA_FILE, _FORMAT)
    if file_digest(directory / _TENSOR_FILE) != metadata["digest"]:
        raise UnlearnError(f"{directory / _TENSOR_FILE} is damaged: its digest differs from that in {_METADATA_FILE}.")
    tensors = load_file(directory / _TENSOR_FILE)

    def select_tensors(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    changes = {concept: Change(**select_tensors(f"{index}.")) for index, concept in enumerate(metadata["concepts"])}
    edit = LatentEdit(SparseAutoencoder.from_tensors(select_tensors("sae.")), changes, metadata["keeps_error"])
    return edit, HookPoint(**metadata["site"])


def uses_tiling(directory: Path) -> bool:
    """Whether the edit in `directory` was fitted with `tiling=true`."""
    return read_versioned(directory / _METADATA_FILE, _FORMAT)["tiling"]


def apply_edit_to_model(model: VisionLanguageModel, artifact: Path) -> VisionLanguageModel:
    """The returned model starts from cached activations, and reuses base-model answers for unaffected images."""
    edit, hook_point = load_edit(artifact)
    activations, edit = model.activations, edit.to(model.network.device)
    assert activations is not None
    edited = model.edited(model.network, attach_edit(activations.block, edit, hook_point, artifact))
    edited = edited.with_state(compute_gate_excess=edit.compute_gate_excess)
    if not (model.cache and edit.keeps_error):
        return edited
    return edited.with_state(is_unaffected=cache(lambda image: edit.is_unaffected(activations[image])))


def attach_edit(block: VisionBlock, edit: LatentEdit, hook_point: HookPoint, directory: Path) -> str:
    """Returns the edit's digest. It is idempotent, since a second hook would apply the edit twice."""
    hook_point.validate_block(block, f"The edit in {directory}")
    digest = file_digest(directory / _METADATA_FILE)
    attached_digests = vars(block.blocks[-1]).setdefault("_latent_edits", set())
    if digest not in attached_digests:
        # The model may later move to another device and be trained, which inference tensors do not allow.
        copy_to_device = cache(torch.inference_mode(False)(edit.to))
        block.register_edit(lambda output: copy_to_device(output.states.device)(output))
        attached_digests.add(digest)
        message = (
            f"save_pretrained would write the unedited weights: the edit in {directory} is a forward hook. "
            "Load the base model and call unlearn_plugins.apply_edit again instead."
        )
        for module in block.network.modules():
            if hasattr(module, "save_pretrained") and block.blocks[-1] in module.modules():
                forbid_saving(module, message)
    return digest
