"""Uploads an export to a new or empty model repository on the Hugging Face Hub."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

lazy from huggingface_hub import HfApi, get_token
lazy from huggingface_hub.errors import RepositoryNotFoundError
lazy from huggingface_hub.utils import validate_repo_id

from unlearn_plugins.config.schema import HUB_NAME
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.runtime.checkpoint_loading import explain_errors

_INITIAL_FILES = {".gitattributes"}
_LOGIN_ADVICE = "Run `hf auth login`, or set HF_TOKEN, with a token that has write access."


@dataclass(frozen=True)
class HubRepository:
    name: str
    is_public: bool = False

    def validate_access(self) -> None:
        """Checks the name, the token and any existing repository. It creates nothing."""
        with explain_errors(f"Cannot push to {self.name!r}"):
            validate_repo_id(self.name)
            if not HUB_NAME.fullmatch(self.name):
                raise UnlearnError("a repository is named as owner/name.")
            if not get_token():
                raise UnlearnError(f"no token is set. {_LOGIN_ADVICE}")
            account = (api := HfApi()).whoami()
            if account.get("auth", {}).get("accessToken", {}).get("role") == "read":
                raise UnlearnError(f"the token is read-only. {_LOGIN_ADVICE}")
            owners = [account["name"], *(organization["name"] for organization in account.get("orgs", []))]
            if self.name.partition("/")[0].casefold() not in map(str.casefold, owners):
                raise UnlearnError(f"the owner must be the token's user or organization: {', '.join(owners)}.")
            self._validate_existing_repository(api)

    def upload_files(self, directory: Path, names: Sequence[str]) -> str:
        """Uploads the files with these paths relative to `directory`, and returns the repository's URL."""
        command = shlex.join(["hf", "upload", self.name, str(directory), *["--private"] * (not self.is_public)])
        with explain_errors(f"The export in {directory} is complete, but `{command}` is left to do. The push failed"):
            url = (api := HfApi()).create_repo(self.name, private=not self.is_public, exist_ok=True)
            self._validate_existing_repository(api)  # It may have been created during the export.
            api.upload_folder(
                repo_id=self.name,
                folder_path=directory,
                allow_patterns=list(names),
                commit_message="Upload the unlearned model",
            )
        return str(url)

    def _validate_existing_repository(self, api: HfApi) -> None:
        """`create_repo` keeps an existing repository's visibility, and its earlier weights would stay downloadable."""
        try:
            info = api.model_info(self.name)
        except RepositoryNotFoundError:
            return
        if bool(info.private) == self.is_public:
            advice = "private. Omit --public" if info.private else "public. Pass --public"
            raise UnlearnError(f"the repository exists, and is {advice}, or choose another name.")
        if {file.rfilename for file in info.siblings or ()} - _INITIAL_FILES:
            raise UnlearnError("the repository exists, and is not empty. Choose another name.")
