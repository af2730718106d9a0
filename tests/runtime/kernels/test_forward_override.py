import pytest
import torch

from unlearn_plugins.runtime.kernels.forward_override import override_forward


def test_nested_overrides_are_restored_after_an_error():
    module = torch.nn.Identity()
    module.register_forward_hook(lambda _, args, output: output + 100)
    with override_forward(module, lambda value: 2 * value):
        with pytest.raises(ZeroDivisionError), override_forward(module, lambda value: value / 0):
            module(3)
        assert module(3) == 106
    assert module(3) == 103
    assert "forward" not in vars(module)
