import pytest


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """The parent directory of a test's runs."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "runs"
