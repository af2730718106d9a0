"""Stops Transformers and bitsandbytes from downloading and running kernels from the Hugging Face Hub."""

import logging
import os

_BITSANDBYTES_KERNELS = ("kernels-community/quantization-bitsandbytes", "kernels-community/bitsandbytes-mps")


def disable_hub_kernels() -> None:
    """Disable Hub kernels in this process and its children, unless the user enabled `USE_HUB_KERNELS`."""
    # Transformers reads the variable in every `from_pretrained`, including those that diffusers and PEFT call.
    if os.environ.setdefault("USE_HUB_KERNELS", "0").lower() in ("1", "on", "true", "y", "yes"):
        return
    # bitsandbytes ignores that variable. It uses its built-in code if a kernel's local override cannot be loaded.
    os.environ.setdefault("LOCAL_KERNELS", ":".join(f"{name}={os.devnull}" for name in _BITSANDBYTES_KERNELS))
    logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(
        lambda record: "kernels-community" not in str(record.msg)
    )
