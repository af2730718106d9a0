"""Resolves a directory or a Hub repository name to a local checkpoint directory, without importing torch."""

from pathlib import Path

lazy from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
lazy from huggingface_hub.errors import EntryNotFoundError

from unlearn_plugins.runtime.checkpoint_files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    TRAINER_STATE_PATTERNS,
    TRANSFORMERS_WEIGHTS,
    WEIGHT_SUFFIXES,
    find_adapter_files,
    find_embedded_adapter,
    find_weight_files,
    list_weight_names,
    read_config,
    read_shard_names,
)
from unlearn_plugins.utils.errors import UnlearnError


def resolve_adapter_files(source: str) -> list[Path]:
    """Return the validated config and weight file of the PEFT adapter in a directory or a Hub repository."""
    return find_adapter_files(Path(source) if Path(source).is_dir() else _download_adapter(source))


def resolve_model_files(source: str) -> list[Path]:
    """Return config.json, then the weight files, of the Transformers model in a directory or a Hub repository."""
    directory = resolve_config_directory(source)
    download_weights(source, directory)
    files = [*find_weight_files(directory)[0], *find_embedded_adapter(directory)]
    # Stored runs identify a model by all of its safetensors files, including those that are not loaded.
    return [directory / "config.json", *sorted({*files, *directory.glob("*.safetensors")})]


def resolve_config_directory(source: str, revision: str | None = None) -> Path:
    """Return the directory with the config.json of `source`. For a Hub repository, its name is the commit."""
    if not (directory := Path(source)).is_dir():
        try:
            directory = _download_config(source, revision).parent
        except (EntryNotFoundError, OSError, ValueError) as error:
            raise _make_source_error(source, error) from error
    if (directory / ADAPTER_CONFIG).exists() and not (directory / "config.json").exists():
        find_weight_files(directory)  # Reports a directory that has only an adapter.
    read_config(directory / "config.json")
    return directory


def download_weights(source: str, directory: Path) -> None:
    """Complete the snapshot `directory` with weights in one format. Does nothing if `source` is a directory."""
    if Path(source).is_dir():
        return
    commit = directory.name
    try:
        _download_if_present(source, "generation_config.json", commit)
        if _download_if_present(source, ADAPTER_CONFIG, commit):
            any(_download_if_present(source, name, commit) for name in ADAPTER_WEIGHTS)
        for _, single_name, index_name in list_weight_names(TRANSFORMERS_WEIGHTS):
            if _download_if_present(source, single_name, commit):
                return
            if _download_if_present(source, index_name, commit):
                for name in read_shard_names(directory / index_name):
                    hf_hub_download(source, name, revision=commit)
                return
    except (EntryNotFoundError, OSError, ValueError) as error:
        raise UnlearnError(f"Cannot download the weights of {source}: {error}") from error


def _download_config(repository: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision))
    except EntryNotFoundError as error:
        try:
            return Path(hf_hub_download(repository, ADAPTER_CONFIG, revision=revision))
        except EntryNotFoundError:
            raise error from None


def _download_if_present(repository: str, name: str, commit: str) -> bool:
    if (cached := try_to_load_from_cache(repository, name, revision=commit)) is not None:
        return isinstance(cached, str)  # Any other value records that the commit has no such file.
    try:
        hf_hub_download(repository, name, revision=commit)
    except EntryNotFoundError:
        return False
    return True


def _download_adapter(repository: str) -> Path:
    """Other weight files are included, so that `find_adapter_files` detects them."""
    patterns = [ADAPTER_CONFIG, *(f"*{suffix}" for suffix in WEIGHT_SUFFIXES)]
    try:
        return Path(
            snapshot_download(repository, allow_patterns=patterns, ignore_patterns=["*/*", *TRAINER_STATE_PATTERNS])
        )
    except (OSError, ValueError) as error:
        raise _make_source_error(repository, error) from error


def _make_source_error(source: str, error: Exception) -> UnlearnError:
    return UnlearnError(f"{source} is neither a directory nor accessible on the Hub. {error}")
