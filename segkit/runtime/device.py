"""A device and a precision, and how to compute with them while leaving the caller's settings as they were."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.backends import cudnn

from segkit.core.errors import InputError, suggest
from segkit.runtime.device_choice import choose_device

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
        chosen = choose_device(str(device))
        return cls(chosen, _fastest_precision(chosen) if precision == "auto" else precision)

    def autocast(self) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, PRECISIONS[self.precision])

    @contextmanager
    def selected(self, training: bool = False) -> Iterator[None]:
        """Around all work on this hardware: torch's process-wide settings for it, which are put back afterwards."""
        with self._as_current_device(), ExitStack() as undo:
            if self.device.type == "cuda":
                _turn_off_tf32(undo)
                # Timing cuDNN's algorithms repays only where shapes repeat, as those of training crops do.
                if training and not cudnn.deterministic:
                    _set(cudnn, "benchmark", True, undo)
            yield

    def upload(self, tensor: Tensor) -> Tensor:
        """Only CUDA copies without waiting. MPS would read a temporary after it is freed (pytorch issue 189690)."""
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")

    def place(self, model: M) -> M:
        """Move a model here, with its 2D convolutions' weights channels-last, which is the fastest layout."""
        model.to(self.device)
        for weight in model.parameters():
            if weight.ndim == 4:  # `Module.to` would fail on the 5D weights that a caller's own model may have
                weight.data = weight.data.to(memory_format=torch.channels_last)
        return model

    def own_random_state(self) -> AbstractContextManager[None]:
        """Random numbers that are drawn or seeded inside do not shift the caller's."""
        if self.device.type == "cpu":
            return torch.random.fork_rng(devices=[])
        return torch.random.fork_rng(devices=[self.device], device_type=self.device.type)

    def seed(self, seed: int) -> None:
        """Seed the CPU and this device. `torch.manual_seed` would also seed every other GPU."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            with self._as_current_device():
                torch.get_device_module(self.device).manual_seed(seed)

    def _as_current_device(self) -> AbstractContextManager[None]:
        """Whatever names no GPU goes to the current one. The CPU and MPS have no index, so this does nothing there."""
        return torch.accelerator.device_index(self.device.index)

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"


def _fastest_precision(device: torch.device) -> str:
    """Ask the hardware: where bf16 is emulated it is many times slower than float32, and torch does not say so."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    has_bf16 = device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return "bf16" if has_bf16 else "fp32"


def _turn_off_tf32(undo: ExitStack) -> None:
    """By default cuDNN rounds float32 inputs to TF32, which keeps no more bits than fp16.

    torch has an older and a newer switch for this. Once the newer has been used, reading the older raises, and
    `torch.compile` still reads it. So the newer is used only where the caller has already done so.
    """
    with suppress(RuntimeError):
        _set(cudnn, "allow_tf32", False, undo)
    for operator in (cudnn.conv, cudnn.rnn):  # type: ignore[attr-defined]
        if operator.fp32_precision == "tf32":
            _set(operator, "fp32_precision", "ieee", undo)


def _set(settings: Any, name: str, value: Any, undo: ExitStack) -> None:
    """Only a change is undone. So of several threads, none puts back a value that another had set."""
    before = getattr(settings, name)
    if before != value:
        setattr(settings, name, value)
        undo.callback(setattr, settings, name, before)
