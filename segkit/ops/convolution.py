"""The one place that picks how a 3x3 convolution is computed."""

import math

import torch
from torch import Tensor, nn

from segkit.ops.winograd import tiled_size, transform_filters, winograd_conv

MIN_CHANNELS = 64
MIN_POSITIONS = 1024
MAX_PADDED_SHARE = 2


class Conv3x3(nn.Conv2d):
    """A same-size 3x3 convolution that goes by Winograd where that wins: wide layers in float32 on a CPU."""

    constant = False
    """Set on a copy made for inference, whose weights no longer change, to keep their transform."""
    _filters: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not self._winograd_wins(x):
            return super().forward(x)
        if self.constant and self._filters is None:
            self._filters = transform_filters(self.weight.detach())
        y = winograd_conv(x, self.weight, self.dilation[0], self._filters)
        return y if self.bias is None else y.add_(self.bias[:, None, None])

    def _winograd_wins(self, x: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return False
        if self.stride != (1, 1):
            return False
        if not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):  # it is inexact in bf16
            return False
        batch, _, height, width = x.shape
        padded = math.prod(tiled_size(height, width, self.dilation[0]))
        return batch * height * width >= MIN_POSITIONS and padded <= MAX_PADDED_SHARE * height * width


def use_fast_convolutions(model: nn.Module) -> None:
    """Turn every convolution that qualifies into a `Conv3x3`. Parameters and their names stay as they are."""
    for module in model.modules():
        if (
            type(module) is nn.Conv2d
            and (module.kernel_size, module.stride, module.groups) == ((3, 3), (1, 1), 1)
            and module.padding == module.dilation == module.dilation[::-1]
            and module.padding_mode == "zeros"
            and min(module.in_channels, module.out_channels) >= MIN_CHANNELS
        ):
            module.__class__ = Conv3x3
