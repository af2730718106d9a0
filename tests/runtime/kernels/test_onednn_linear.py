"""oneDNN linear layers, against PyTorch's."""

import pytest
import torch

from unlearn_plugins.runtime.kernels.onednn_linear import use_onednn_linear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("copied_bytes", [0, 1e9])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (2, 80)])
def test_outputs_match_linear_layers_and_forward_is_restored(shape, copied_bytes, monkeypatch):
    monkeypatch.setattr("unlearn_plugins.runtime.kernels.onednn_linear._MAX_COPIED_BYTES", copied_bytes)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Linear(9, 4, bias=False))
    network.device, network.dtype, inputs = torch.device("cpu"), torch.float32, torch.randn(*shape, 12)[..., ::2]
    with use_onednn_linear(network), torch.inference_mode():
        assert "forward" in vars(network[0])
        actual = network(inputs)
    assert "forward" not in vars(network[0])
    torch.testing.assert_close(actual, network(inputs))
