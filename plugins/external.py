import json
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from unlearn_plugins import Method, ServerOptions, UnlearnError, file_digest, hookimpl, read_versioned
lazy from unlearn_plugins import (
    Job,
    Recipe,
    Split,
    apply_external_adapter,
    check_external_model,
    load_external_model,
    read_tensors,
    resolve_adapter_files,
    resolve_model_files,
)

_REFERENCE_FILE, _SERVER_FILE, _FORMAT = "model.json", "server.json", 1


class ExternalOptions(ServerOptions):
    adapter: str | None = None
    """The directory or Hub name of a PEFT adapter."""


class External(Method):
    """Score a PEFT adapter, a whole model or a served model that was made elsewhere from the recipe's model."""

    name = "eval"
    options_type = ExternalOptions
    changes_vision = "if its weights change"
    trains = False
    config_sections = ()
    uses_validation = False

    def __init__(self, options: ExternalOptions) -> None:
        if options.url:
            if options.adapter or not options.model:
                raise UnlearnError("options.url needs options.model, the model's name at the server, and no adapter.")
            super().__init__(options)
            self.source_type, self.source, self.files = "server", options.url, []
            return
        if options.key_variable:
            raise UnlearnError("options.key_variable needs options.url.")
        sources = options.model_dump(exclude_none=True)
        if len(sources) != 1:
            raise UnlearnError("Give one of options.adapter and options.model: a directory or a Hub name.")
        ((self.source_type, source),) = sources.items()
        if (directory := Path(source).expanduser()).is_dir():
            source = str(directory.resolve())
        super().__init__(options.model_copy(update={self.source_type: source}))
        resolve_files = resolve_adapter_files if self.source_type == "adapter" else resolve_model_files
        try:
            self.source, self.files = source, resolve_files(source)
        except UnlearnError as error:
            raise UnlearnError(f"Cannot load options.{self.source_type}: {error}") from error

    def inputs(self) -> dict[str, str]:
        return {f"{self.source_type}'s {name}": digest for name, digest in _compute_digests(self.files).items()}

    def check(self, recipe: Recipe, train: Split) -> None:
        if self.source_type == "model" and recipe.load_in_4bit:
            raise UnlearnError("options.model is scored as it is stored, so it needs load_in_4bit=false.")
        if self.source_type == "adapter":
            _validate_base_model(self.files[0], recipe.model)
            read_tensors(self.files[1])  # Refuses values that are not finite.
        elif self.source_type == "model":
            check_external_model(self.files[0].parent)

    def fit(self, job: Job) -> dict[str, Any]:
        if self.source_type == "adapter":
            for file in self.files:
                shutil.copyfile(file, job.artifact / file.name)
        elif self.source_type == "server":  # Without the URL, which only a command may supply.
            (job.artifact / _SERVER_FILE).write_text(json.dumps({"format": _FORMAT}))
        else:  # A full model is too large to copy, so the artifact only references it.
            reference = {"format": _FORMAT, "source": self.source, "digests": _compute_digests(self.files)}
            (job.artifact / _REFERENCE_FILE).write_text(json.dumps(reference))
        return {}

    @classmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        if (artifact / _SERVER_FILE).exists():
            raise UnlearnError("The run scored a model behind a server, so it has no weights to apply.")
        if not (artifact / _REFERENCE_FILE).exists():
            return apply_external_adapter(network, artifact)
        reference = read_versioned(artifact / _REFERENCE_FILE, _FORMAT)
        files = resolve_model_files(reference["source"])
        if _compute_digests(files) != reference["digests"]:
            raise UnlearnError(f"The weights of {reference['source']} have changed since the run began.")
        return load_external_model(network, files[0].parent)


def _validate_base_model(config_file: Path, model: str) -> None:
    # Different models can have equal shapes. Local paths are not compared, since a directory may have moved.
    base = json.loads(config_file.read_bytes()).get("base_model_name_or_path") or ""
    are_hub_names = all(name[:1].isalnum() and name.count("/") == 1 for name in (base, model))
    if are_hub_names and base.lower() != model.lower():
        raise UnlearnError(f"The adapter was made from {base}, and the recipe has model={model}.")


def _compute_digests(files: list[Path]) -> dict[str, str]:
    return {path.name: _compute_cached_digest(path, path.stat().st_mtime_ns) for path in files}


@cache
def _compute_cached_digest(path: Path, mtime_ns: int) -> str:
    """`mtime_ns` is only part of the cache key."""
    return file_digest(path)


@hookimpl
def register_methods() -> list[type[Method]]:
    return [External]
