import pytest
from mock_hub import TOKEN, serve_hub

from unlearn_plugins import UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.engine.inference import StoredModel
from unlearn_plugins.runtime.hub_upload import HubRepository


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve_hub(monkeypatch, tmp_path) as mock:
        yield mock


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "alphanumeric"),
        ("model", "owner/name"),
        ("a/b/c", "namespace"),
        ("user/a b", "alphanumeric"),
        ("other/model", "user, team"),
    ],
)
def test_a_bad_name_is_refused(hub, name, message):
    with pytest.raises(UnlearnError, match=message):
        HubRepository(name).validate_access()


def test_a_missing_invalid_or_read_only_token_is_refused(hub, monkeypatch):
    repository = HubRepository("Team/model")
    repository.validate_access()
    hub.role = "read"
    with pytest.raises(UnlearnError, match="read-only"):
        repository.validate_access()
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(UnlearnError, match="Invalid user token"):
        repository.validate_access()
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(UnlearnError, match="no token"):
        repository.validate_access()
    assert not hub.repositories


@pytest.mark.parametrize(
    ("is_private", "files", "is_public", "message"),
    [(False, {}, False, "is public"), (True, {}, True, "is private"), (True, {"a": b""}, False, "not empty")],
)
def test_an_existing_repository_is_neither_exposed_nor_overwritten(
    hub, tmp_path, is_private, files, is_public, message
):
    hub.repositories["user/model"] = {"private": is_private, "files": dict(files)}
    (tmp_path / "a").write_text("new")
    repository = HubRepository("user/model", is_public)
    with pytest.raises(UnlearnError, match=message):
        repository.validate_access()
    with pytest.raises(UnlearnError, match=message):
        repository.upload_files(tmp_path, ["a"])
    assert hub.repositories["user/model"]["files"] == files


@pytest.mark.parametrize("is_public", [False, True])
def test_an_empty_repository_receives_only_the_named_files(hub, tmp_path, is_public):
    hub.repositories["user/model"] = {"private": not is_public, "files": {".gitattributes": b""}}
    (tmp_path / "unet").mkdir()
    for name in ("unet/config.json", ".DS_Store"):
        (tmp_path / name).write_text("{}")
    HubRepository("user/model", is_public).upload_files(tmp_path, ["unet/config.json"])
    assert hub.repositories["user/model"]["files"] == {".gitattributes": b"", "unet/config.json": b"{}"}


@pytest.mark.slow
def test_export_pushes_only_on_request(hub, harness, monkeypatch, capsys):
    harness.run("eval.images_per_concept=1")
    assert main(["export", "run", "local", "--no-check"]) == 0
    assert not hub.repositories
    assert main(["export", "run", "merged", "--push", "user/model"]) == 0
    files = {path.name: path.read_bytes() for path in (harness.directory / "merged").iterdir()}
    assert {"README.md", "model.safetensors"} < files.keys()
    assert hub.repositories == {"user/model": {"private": True, "files": files}}
    assert main(["export", "run", "public", "--no-check", "--push", "team/model", "--public"]) == 0
    assert hub.repositories["team/model"]["private"] is False

    hub.rejects_commits = True
    assert main(["export", "run", "kept", "--no-check", "--push", "user/full"]) == 1
    error = capsys.readouterr().err
    assert "hf upload user/full" in error and "Storage limit" in error and TOKEN not in error
    assert (harness.directory / "kept/model.safetensors").is_file()

    monkeypatch.setattr(StoredModel, "load_base_model", lambda *_, **__: pytest.fail("A model was loaded."))
    for arguments in (["--push", "user/model"], ["--push", ""], ["--public"]):
        assert main(["export", "run", "refused", *arguments]) == 1
    assert not (harness.directory / "refused").exists()
