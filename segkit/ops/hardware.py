"""Which device and precision to compute in, and how much to compute at once."""

import os

import torch
from torch import Tensor


def is_recorded() -> bool:
    """Whether a graph is being made, which wants plain operations and no loop that depends on a size."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Whether products of this tensor will run at once, on a CPU, in its own precision: float32 or bf16."""
    is_cast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != tensor.dtype
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.bfloat16) and not (is_cast or is_recorded())


def is_cpu_float32(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and is_eager_on_cpu(tensor)


def uses_triton(tensor: Tensor) -> bool:
    """The kernels have not been timed on a GPU, so they run only when asked for."""
    return tensor.is_cuda and tensor.dtype != torch.float64 and os.environ.get("SEGKIT_TRITON") == "1"


def band_elements(device: torch.device) -> int:
    """The size of a band's temporaries: within a CPU's cache, but on a GPU large enough to be worth a launch."""
    return 1 << 20 if device.type == "cpu" else 1 << 25


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)
