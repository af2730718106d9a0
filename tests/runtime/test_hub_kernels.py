"""No library downloads a kernel from the Hub unless the user enables USE_HUB_KERNELS."""

import os

import kernels
import pytest
from kernels._internals import load
from transformers import AutoModel, CLIPTextConfig, CLIPTextModel

from unlearn_plugins.runtime.hub_kernels import disable_hub_kernels


@pytest.fixture
def environment(monkeypatch):
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_KERNELS")}
    monkeypatch.setattr(os, "environ", variables)
    return variables


def test_from_pretrained_does_not_kernelize(tmp_path, monkeypatch):
    config = CLIPTextConfig(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    CLIPTextModel(config).save_pretrained(tmp_path)
    requests = []
    monkeypatch.setattr(CLIPTextModel, "set_use_kernels", lambda self, enabled, *_: requests.append(enabled))
    AutoModel.from_pretrained(tmp_path)
    assert requests == [False]


@pytest.mark.parametrize("name", ["quantization-bitsandbytes", "bitsandbytes-mps"])
def test_bitsandbytes_kernels_are_not_resolved_on_the_hub(name, environment, monkeypatch):
    class HubResolver:
        def resolve(self, *arguments, **keywords):
            pytest.fail("The Hub was queried.")

    monkeypatch.setattr(load, "_get_hub_resolver", lambda **_: HubResolver())
    disable_hub_kernels()
    with pytest.raises(OSError):
        kernels.get_kernel(f"kernels-community/{name}", version=1, backend="cpu")


def test_user_can_enable_hub_kernels(environment):
    environment["USE_HUB_KERNELS"] = "YES"
    disable_hub_kernels()
    assert environment["USE_HUB_KERNELS"] == "YES"
    assert "LOCAL_KERNELS" not in environment
