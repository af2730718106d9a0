import gc
from functools import cache, partial

import diffusion_support
import pytest
from hypothesis import settings
from mock_endpoint import server  # noqa: F401
from support import RecipeHarness
from tiny import MODELS

from unlearn_plugins.testing.tiny import write_images

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # A run collects garbage several times, and would walk all that torch and Transformers import.


@pytest.fixture(scope="session")
def get_model_directory(tmp_path_factory):
    """The directory of a tiny model, by its name in `MODELS`."""
    return cache(lambda name: MODELS[name](tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def tiny_model(get_model_directory):
    return get_model_directory("idefics3")


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    concepts = {"object": ["banana", "hat", "shoes"], "color": ["red", "green"]}
    return write_images(tmp_path_factory.mktemp("images"), concepts)


@pytest.fixture(scope="session")
def get_diffusion_overrides(tmp_path_factory):
    """The overrides for a short run of a diffusion recipe, by its name."""
    return partial(diffusion_support.build_overrides, tmp_path_factory.getbasetemp() / "conformance")


@pytest.fixture
def harness(tmp_path, tiny_model, image_directory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return RecipeHarness(tmp_path, tiny_model, image_directory)
