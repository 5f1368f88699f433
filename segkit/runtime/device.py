"""Which device and precision to compute in."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from segkit.core.errors import InputError, suggest

M = TypeVar("M", bound=nn.Module)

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

    @contextmanager
    def selected(self, training: bool = False) -> Iterator[None]:
        """Around all work on this hardware: torch's process-wide settings for it, which are put back afterwards."""
        before = torch.backends.cudnn.benchmark
        # Timing cuDNN's algorithms repays only where shapes repeat, as those of training crops do.
        torch.backends.cudnn.benchmark = before or (training and not torch.backends.cudnn.deterministic)
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = before

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)

    def place(self, model: M) -> M:
        """Move a model here, in the memory layout that is fastest."""
        return model.to(self.device).to(memory_format=torch.channels_last)

    def own_random_state(self) -> AbstractContextManager[None]:
        """Random numbers that are drawn or seeded inside do not shift the caller's."""
        return torch.random.fork_rng(devices=[])

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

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
