"""Which twin of a function may run, and on how much data at once."""

import os

import torch
from torch import Tensor


def is_tracing() -> bool:
    """Whether torch is compiling or exporting. A graph wants plain operations, and no loop that depends on a size."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Whether products of this tensor will run at once, on a CPU, in its own precision: float32 or bf16."""
    if is_tracing() or not tensor.is_cpu:
        return False
    will_be_cast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") != tensor.dtype
    return tensor.dtype in (torch.float32, torch.bfloat16) and not will_be_cast


def is_cpu_float32(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and is_eager_on_cpu(tensor)


def uses_triton(tensor: Tensor) -> bool:
    """The kernels run only when asked for, with SEGKIT_TRITON=1."""
    return tensor.is_cuda and tensor.dtype != torch.float64 and os.environ.get("SEGKIT_TRITON") == "1"


def chunk_elements(device: torch.device) -> int:
    """The size of a chunk's temporaries: within a CPU's cache, but on a GPU large enough to be worth a launch."""
    return 1 << 20 if device.type == "cpu" else 1 << 25
