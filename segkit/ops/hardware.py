"""Which device and precision to compute in, and how much to compute at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from segkit.errors import InputError, suggest

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Hardware":
        if precision not in ("auto", *PRECISIONS):
            raise InputError(f"--precision cannot be '{precision}'. {suggest(precision, ['auto', *PRECISIONS])}")
        chosen = _choose_device(str(device))
        return cls(chosen, _fastest_precision(chosen) if precision == "auto" else precision)

    def autocast(self) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, PRECISIONS[self.precision])

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"


def _choose_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    present = gpus + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name == "cuda" or (name == "auto" and gpus):
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    elif name == "auto":
        name = present[0]
    if name not in present:
        raise InputError(f"This machine has no device '{name}'. Give --device one of: auto, {', '.join(present)}.")
    return torch.device(name)


def _fastest_precision(device: torch.device) -> str:
    """Ask the hardware: where bf16 is emulated it is many times slower than float32, and torch does not say so."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    has_bf16 = device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return "bf16" if has_bf16 else "fp32"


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


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms. That repays only where shapes repeat, as those of training crops do."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, not torch.backends.cudnn.deterministic
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def band_elements(device: torch.device) -> int:
    """The size of a band's temporaries: within a CPU's cache, but on a GPU large enough to be worth a launch."""
    return 1 << 20 if device.type == "cpu" else 1 << 25


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)
