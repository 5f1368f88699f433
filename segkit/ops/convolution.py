"""The one place that picks how a convolution is computed."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segkit.ops.hardware import is_cpu_float32
from segkit.ops.winograd import tiled_size, winograd_conv

MIN_CHANNELS = 128
MIN_CHANNELS_WITH_GRADIENTS = 32
MIN_POSITIONS = 1024
MAX_PADDED_SHARE = 2


class Conv3x3(nn.Conv2d):
    """A same-size 3x3 convolution that goes by Winograd where that wins: wide layers in float32 on a CPU."""

    def forward(self, x: Tensor | Sequence[Tensor]) -> Tensor:
        """Several maps stand for their concatenation, which Winograd never makes."""
        parts = [x] if isinstance(x, Tensor) else x
        if self._winograd_wins(parts[0]):
            return winograd_conv(parts, self.weight, self.bias, self.dilation[0])
        return super().forward(x if isinstance(x, Tensor) else torch.cat(list(x), 1))

    def _winograd_wins(self, x: Tensor) -> bool:
        if not is_cpu_float32(x):  # it is inexact in bf16
            return False
        least = MIN_CHANNELS_WITH_GRADIENTS if x.requires_grad else MIN_CHANNELS
        if self.stride != (1, 1) or min(self.in_channels, self.out_channels) < least:
            return False
        batch, _, height, width = x.shape
        padded = math.prod(tiled_size(height, width, self.dilation[0]))
        return batch * height * width >= MIN_POSITIONS and padded <= MAX_PADDED_SHARE * height * width


class Conv1x1(nn.Conv2d):
    """As a matrix product for training in float32 on a CPU, where oneDNN's gradients take half as long again."""

    def forward(self, x: Tensor) -> Tensor:
        if self.stride == (1, 1) and x.requires_grad and x.ndim == 4 and is_cpu_float32(x):
            return F.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
        return super().forward(x)


PLAIN_CONVOLUTIONS = (nn.Conv2d, Conv1x1, Conv3x3)
"""Compare by exact type: timm's subclasses standardise their weights, or add an activation."""


def use_fast_convolutions(model: nn.Module) -> None:
    """Turn every convolution that qualifies into one of the above. Parameters and their names stay as they are."""
    for module in model.modules():
        if type(module) is nn.Conv2d and (module.stride, module.groups, module.padding_mode) == ((1, 1), 1, "zeros"):
            if module.kernel_size == (3, 3) and module.padding == module.dilation == module.dilation[::-1]:
                module.__class__ = Conv3x3
            elif (module.kernel_size, module.padding) == ((1, 1), (0, 0)):
                module.__class__ = Conv1x1
