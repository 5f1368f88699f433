"""The time that a job's multiplications alone would take on this device."""

import time
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from segkit.runtime.device import PRECISIONS, Hardware


@cache
def flops_a_second(hardware: Hardware) -> float:
    """The best that a matrix product or a convolution reaches, at the first size that takes long enough to time."""
    for side in (256, 512, 1024, 2048, 4096, 8192):
        if _least_seconds(hardware, side, 2) > 0.05:
            break
    return 2 * side**3 / _least_seconds(hardware, side, 15)


def _least_seconds(hardware: Hardware, side: int, tries: int) -> float:
    matrix, out = torch.randn(2, side, side, device=hardware.device, dtype=PRECISIONS[hardware.precision])
    x, weight, seconds = matrix.view(1, side // 32, 32, side).permute(0, 3, 1, 2), matrix[..., None, None], []
    for work in (lambda: torch.mm(matrix, matrix, out=out), lambda: F.conv2d(x, weight)) * tries:
        started = time.perf_counter()
        work()[0, 0].sum().item()  # waits for a GPU
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def floor_seconds(model: nn.Module, shape: tuple[int, ...], hardware: Hardware, backward: bool) -> float:
    """On a CPU in float32, a 3x3 convolution at stride 1 counts a quarter, as by Winograd. Backward counts twice."""
    saved = []

    def note(layer: nn.Conv2d, _: object, y: torch.Tensor) -> None:
        saved.append(3 / 4 * 2 * y.numel() * layer.weight[0].numel())

    if hardware == Hardware(torch.device("cpu"), "fp32"):
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.stride) == ((3, 3), (1, 1)):
                layer.register_forward_hook(note)
    model = model.to("meta").train(backward).requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        getattr(model, "outputs", model)(torch.zeros(shape, device="meta"))
    return (counter.get_total_flops() - sum(saved)) * (3 if backward else 1) / flops_a_second(hardware)
