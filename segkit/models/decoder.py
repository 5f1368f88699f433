"""The light decoder of `model.detail`."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

NARROWEST = 16


class Detail(nn.Module):
    """Joins the head's result with the encoder's features at strides 8 and 4, where edges are still sharp.

    Given six maps, it goes on to the one at stride 2 and to the image itself, and can draw a line one pixel wide.
    The last two maps are the deep ones, which the head has used.
    """

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        *finest, channels_at_4, channels_at_8 = channels[:-2]
        self.out_channels = max(width // 2, 1)
        self.at_8 = _SkipConnection(channels_at_8, width, width)
        self.at_4 = _SkipConnection(channels_at_4, width, self.out_channels)
        self.reaches_full_size = bool(finest)
        if self.reaches_full_size:
            bands, channels_at_2 = finest
            width_at_4 = self.out_channels
            width_at_2 = max(width // 4, NARROWEST)
            self.out_channels = max(width // 8, NARROWEST)
            self.at_2 = _SkipConnection(channels_at_2, width_at_4, width_at_2)
            self.at_1 = _SkipConnection(bands, width_at_2, self.out_channels, fine_kernel=3)

    def forward(self, features: list[Tensor], x: Tensor) -> Tensor:
        x = self.at_8(features[-3], x)
        x = self.at_4(features[-4], x)
        if self.reaches_full_size:
            x = self.at_2(features[1], x)
            x = self.at_1(features[0], x)
        return x


class _SkipConnection(nn.Module):
    """A coarse map, upsampled and added to a finer one, then a 3x3 convolution."""

    def __init__(self, fine_channels: int, coarse_channels: int, width: int, fine_kernel: int = 1) -> None:
        super().__init__()
        self.fine = _projection(fine_channels, width, fine_kernel)
        self.coarse = _projection(coarse_channels, width) if coarse_channels != width else nn.Identity()
        self.join = Conv2dNormActivation(width, width)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        upsampled = F.interpolate(self.coarse(coarse), fine.shape[2:], mode="bilinear")
        total = self.fine(fine) + upsampled
        return self.join(total.relu_())


def _projection(channels: int, width: int, kernel_size: int = 1) -> nn.Module:
    return Conv2dNormActivation(channels, width, kernel_size, activation_layer=None)
