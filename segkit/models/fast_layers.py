"""The layers that `accelerate` puts in. On each call they check that their fast path applies, or else run plainly."""

import math
from functools import partial
from typing import Any

import torch
from timm.layers import AvgPool2dSame
from timm.models.resnet import Bottleneck
from torch import Tensor, nn

from segkit.models.encoders.stage import Stage
from segkit.models.inspection import has_global_hooks, is_customised
from segkit.ops.cpu.batch_norm import fold_batch_statistics
from segkit.ops.cpu.bottleneck import ConvAddRelu, ConvAndShortcut, can_fuse, conv_add_relu_
from segkit.ops.cpu.winograd import tiled_size, winograd_conv
from segkit.ops.dispatch import is_cpu_float32, is_eager_on_cpu

# Below these sizes, Winograd's transforms cost more than they save.
MIN_CHANNELS = 128
MIN_CHANNELS_IN_TRAINING = 32
MIN_POSITIONS = 1024
MAX_GROWTH_BY_PADDING = 2

MIN_POSITIONS_A_CHANNEL = 4
"""With fewer, folding a BatchNorm in training costs more than it saves."""


class WinogradConv2d(nn.Conv2d):
    """A 3x3 convolution that goes by Winograd's algorithm where that wins: wide layers, in float32, on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self._winograd_wins(x):
            return super().forward(x)
        y = winograd_conv(x, self.weight, self.bias, self.dilation[0])
        # The result gets the layout that torch would give it, because the caller may `view` it.
        return y if _is_channels_last(x) or _is_channels_last(self.weight) else y.contiguous()

    def _winograd_wins(self, x: Tensor) -> bool:
        if not (is_cpu_float32(x) and is_cpu_float32(self.weight) and is_same_size_3x3(self)):
            return False
        if x.ndim != 4 or x.shape[1] != self.weight.shape[1]:
            return False
        min_channels = MIN_CHANNELS_IN_TRAINING if x.requires_grad else MIN_CHANNELS
        batch, _, height, width = x.shape
        padded_positions = math.prod(tiled_size(height, width, self.dilation[0]))
        return (
            min(self.weight.shape[:2]) >= min_channels
            and batch * height * width >= MIN_POSITIONS
            and padded_positions <= MAX_GROWTH_BY_PADDING * height * width
        )


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.ndim == 4 and tensor.stride(1) == 1


def is_same_size_3x3(layer: nn.Conv2d) -> bool:
    dilation = layer.dilation[0]
    is_dense_3x3 = layer.kernel_size == (3, 3) and layer.groups == 1 and layer.padding_mode == "zeros"
    return is_dense_3x3 and layer.stride == (1, 1) and layer.padding == layer.dilation == (dilation, dilation)


class FusedStage(Stage):
    """A ResNet stage that ends each bottleneck in one fused step: convolution, BatchNorm, addition and ReLU.

    It reads the blocks' layers, and leaves the blocks themselves as they are. One that has a hook, or any layer of a
    type that is not known here, is simply called.
    """

    plain_type: type[nn.Sequential] = nn.Sequential
    """What it replaced."""

    def forward(self, x: Tensor) -> Tensor:
        may_overwrite = False  # only a result that was made here, and that no other code has seen
        for block in self:
            is_fusable = _suits_fusion(x) and _is_plain_bottleneck(block)
            in_place = is_fusable and _is_folded_for_inference(block, x)
            if in_place:
                x = _bottleneck_in_place(block, x, may_overwrite)
            elif is_fusable and _can_fold_in_training(block, x):
                x = self.run(partial(_bottleneck_in_training, block), x)
            else:
                x = self.run(block, x)
            may_overwrite = in_place
        return x


_KNOWN_LAYERS = (
    *(Bottleneck, nn.Sequential, nn.Identity, nn.Conv2d, WinogradConv2d, nn.BatchNorm2d, nn.ReLU),
    *(nn.AvgPool2d, AvgPool2dSame),  # in the shortcuts of ResNet-D
)


def _suits_fusion(x: Tensor) -> bool:
    return is_eager_on_cpu(x) and _is_channels_last(x) and can_fuse(x.dtype)


def _is_plain_bottleneck(block: Any) -> bool:
    if type(block) is not Bottleneck or has_global_hooks():
        return False
    if any(type(layer) not in _KNOWN_LAYERS or is_customised(layer) for layer in block.modules()):
        return False
    has_no_extras = block.se is None and block.drop_path is None
    return has_no_extras and type(block.act3) is nn.ReLU and _is_1x1(block.conv1) and _is_1x1(block.conv3)


def _is_1x1(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d:
        return False
    return layer.kernel_size == layer.stride == (1, 1) and layer.padding == (0, 0) and layer.groups == 1


def _is_folded_for_inference(block: Any, x: Tensor) -> bool:
    """As in a copy from `for_inference`."""
    wants_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *block.parameters()))
    return type(block.bn3) is nn.Identity and block.conv3.weight.dtype == x.dtype and not wants_gradients


def _can_fold_in_training(block: Any, x: Tensor) -> bool:
    norm = block.bn3
    if x.dtype != torch.float32 or type(norm) is not nn.BatchNorm2d:
        return False
    is_usual_norm = norm.training and norm.affine and norm.track_running_stats and norm.momentum is not None
    has_no_bias = block.conv1.bias is None and block.conv3.bias is None
    output_positions = x[:, 0].numel() // math.prod(block.conv2.stride)
    return is_usual_norm and has_no_bias and output_positions >= MIN_POSITIONS_A_CHANNEL * block.conv3.in_channels


def _narrow_layers(block: Any, y: Tensor) -> Tensor:
    """All that timm's `Bottleneck.forward` does between its two 1x1 convolutions."""
    y = block.act1(block.bn1(y))
    y = block.bn2(block.conv2(y))
    return block.aa(block.act2(block.drop_block(y)))


def _bottleneck_in_place(block: Any, x: Tensor, may_overwrite: bool) -> Tensor:
    y = _narrow_layers(block, block.conv1(x))
    shortcut = x if block.downsample is None else block.downsample(x)
    if shortcut is x and not may_overwrite:
        shortcut = x.clone()
    return conv_add_relu_(shortcut, y, block.conv3.weight, block.conv3.bias)


def _bottleneck_in_training(block: Any, x: Tensor) -> Tensor:
    y, x = ConvAndShortcut.apply(x, block.conv1.weight.flatten(1))
    y = _narrow_layers(block, y)
    shortcut = x if block.downsample is None else block.downsample(x)
    matrix, bias = fold_batch_statistics(y, block.conv3, block.bn3)
    return ConvAddRelu.apply(shortcut, y, matrix, bias)
