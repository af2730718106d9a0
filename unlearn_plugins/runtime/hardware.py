"""Chooses the device, the dtype and the thread count, and initializes the process group."""

import os
from dataclasses import dataclass, replace
from datetime import timedelta

# Lazy, because a dataclass with a `Hardware` field resolves even a lazy import of this module.
lazy import joblib
lazy import torch
lazy from accelerate import DeepSpeedPlugin, PartialState
lazy from accelerate.utils import parse_flag_from_env

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.runtime.memory import reuse_freed_memory

# NCCL's default of ten minutes would not cover a download, or a method that only the main rank fits.
_COLLECTIVE_TIMEOUT = timedelta(hours=6)


@dataclass(frozen=True)
class Hardware:
    device: str
    dtype: str
    threads: int
    """The thread count of each process."""
    processes: int
    zero_stage: int | None
    """None without DeepSpeed."""

    @property
    def ranks(self) -> Ranks:
        return Ranks(torch.distributed.get_rank(), self.processes) if self.processes > 1 else Ranks()

    @property
    def local_device(self) -> torch.device:
        return torch.device(f"cuda:{torch.cuda.current_device()}" if self.device == "cuda" else self.device)

    @property
    def is_cpu_without_deepspeed(self) -> bool:
        """Whether to pass `cpu=True` to Accelerate, which would then ignore DeepSpeed."""
        return self.device == "cpu" and self.zero_stage is None

    @property
    def is_partitioned(self) -> bool:
        """Whether each process holds only a shard of the weights in training."""
        return self.zero_stage == 3

    @property
    def launch_description(self) -> str:
        processes = f"{self.processes} process{'es' * (self.processes > 1)}"
        if self.zero_stage is not None:
            return f"ZeRO-{self.zero_stage} on {processes}"
        return f"DDP on {processes}" if self.processes > 1 else processes


def set_up_hardware(recipe: Recipe, *, single_process: bool = False) -> Hardware:
    """`single_process` ignores a launcher's variables, which some clusters set in every shell."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(filter(available.get, available)) if recipe.device == "auto" else recipe.device
    if not available[device]:
        raise UnlearnError(f"The recipe asks for device={device}, but this machine has none.")
    if device == "cpu" and not available["cuda"]:  # Otherwise DeepSpeed warns on import that it finds no GPU.
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    processes, zero_stage = (1, None) if single_process else _read_launch_settings()
    if zero_stage == 3 and recipe.load_in_4bit:
        raise UnlearnError("ZeRO-3 cannot partition 4-bit weights here. Use DDP or ZeRO-2 with load_in_4bit.")
    if recipe.device == "auto" and device != "cuda" and not single_process and _has_gpu_launcher():
        raise UnlearnError(
            "The launcher's config is for GPUs, but PyTorch finds no usable CUDA device. Check the driver, "
            "CUDA_VISIBLE_DEVICES and that PyTorch is a CUDA build. Without a GPU, use "
            "recipes/accelerate/single.yaml, or pass device=cpu and --num_processes."
        )
    threads = recipe.threads or get_default_thread_count()
    hardware = Hardware(device, recipe.dtype, threads, processes, zero_stage)
    if processes > 1 or zero_stage is not None:
        _initialize_process_group(hardware)
    torch.set_num_threads(threads)
    if device == "cpu":
        reuse_freed_memory()
    if "ACCELERATE_MIXED_PRECISION" in os.environ:  # The recipe decides, not a launcher config saved for other work.
        os.environ["ACCELERATE_MIXED_PRECISION"] = "no"
    if recipe.dtype == "auto":
        is_fast = all(hardware.ranks.gather(_has_fast_bfloat16(device)))
        return replace(hardware, dtype="bfloat16" if is_fast else "float32")
    return hardware


def get_default_thread_count() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    # `accelerate launch` exports 1 if the variable is unset, and always exports its precision.
    is_launcher_default = requested == "1" and "ACCELERATE_MIXED_PRECISION" in os.environ
    if requested.isdigit() and int(requested) > 0 and not is_launcher_default:
        return int(requested)
    return max(1, joblib.cpu_count(only_physical_cores=True) // _get_local_process_count())


def _read_launch_settings() -> tuple[int, int | None]:
    zero_stage = DeepSpeedPlugin().zero_stage if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED") else None
    return int(os.environ.get("WORLD_SIZE", "1")), zero_stage


def _has_gpu_launcher() -> bool:
    """`accelerate launch` starts torchrun only for multi-GPU and DeepSpeed configs, and always exports a precision."""
    return torch.distributed.is_torchelastic_launched() and "ACCELERATE_MIXED_PRECISION" in os.environ


def _get_local_process_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _initialize_process_group(hardware: Hardware) -> None:
    if hardware.device == "cuda" and _get_local_process_count() > (gpu_count := torch.cuda.device_count()):
        raise UnlearnError(
            f"{_get_local_process_count()} processes cannot share {gpu_count} GPUs. Lower --num_processes."
        )
    state = PartialState(cpu=hardware.is_cpu_without_deepspeed, timeout=_COLLECTIVE_TIMEOUT)
    if state.backend is None:
        raise UnlearnError(f"Accelerate cannot run {hardware.launch_description} with device={hardware.device}.")


def _has_fast_bfloat16(device: str) -> bool:
    """Emulated bfloat16 is many times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
