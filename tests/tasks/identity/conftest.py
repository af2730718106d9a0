import datasets
import pytest
from identity_support import write_clear, write_fiubench, write_mllmu

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.planning import make_plan


@pytest.fixture(autouse=True)
def use_shared_dataset_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.getbasetemp() / "identity-cache")


@pytest.fixture
def fiubench_directory(tmp_path):
    return write_fiubench(tmp_path / "fiubench")


@pytest.fixture(scope="session")
def mllmu_directory(tmp_path_factory):
    return write_mllmu(tmp_path_factory.mktemp("mllmu"))


@pytest.fixture(scope="session")
def clear_directory(tmp_path_factory):
    return write_clear(tmp_path_factory.mktemp("clear"))


@pytest.fixture
def plan_task(tmp_path, monkeypatch):
    """Plans a run of a task with its defaults. It loads no model."""
    monkeypatch.chdir(tmp_path)

    def plan(name, data, *overrides, scoring="sound"):
        settings = [f"task={name}", f"task_options.{name}.scoring={scoring}", f"cache.directory={tmp_path / 'cache'}"]
        return make_plan(["recipe=gd", *settings, *([f"data={data}"] if data else []), *overrides], PluginRegistry())

    return plan
