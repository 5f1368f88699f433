"""The light decoder of `model.detail`."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation


class Detail(nn.Module):
    """Joins the head's result with the encoder's features at strides 8 and 4, where edges are still sharp."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.out_channels = max(width // 2, 1)
        self.at_8 = _SkipConnection(channels[1], width, width)
        self.at_4 = _SkipConnection(channels[0], width, self.out_channels)

    def forward(self, features: list[Tensor], x: Tensor) -> Tensor:
        x = self.at_8(features[1], x)
        return self.at_4(features[0], x)


class _SkipConnection(nn.Module):
    """A coarse map, upsampled and added to a finer one, then a 3x3 convolution."""

    def __init__(self, fine_channels: int, coarse_channels: int, width: int) -> None:
        super().__init__()
        self.fine = _projection(fine_channels, width)
        self.coarse = _projection(coarse_channels, width) if coarse_channels != width else nn.Identity()
        self.join = Conv2dNormActivation(width, width)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        upsampled = F.interpolate(self.coarse(coarse), fine.shape[2:], mode="bilinear")
        total = self.fine(fine) + upsampled
        return self.join(total.relu_())


def _projection(channels: int, width: int) -> nn.Module:
    return Conv2dNormActivation(channels, width, kernel_size=1, activation_layer=None)
