"""The two ends of a ResNet bottleneck, with as few passes as can be over its wide input and output.

A bottleneck ends in ReLU(shortcut + BatchNorm(1x1 convolution)). With the BatchNorm folded into the convolution, that
is one call to oneDNN, the library behind torch's convolutions on a CPU.
"""

from typing import Any

import torch
from torch import Tensor

from segkit.ops.cpu.pointwise import multiply_channels
from segkit.ops.layout import as_map, as_rows


def can_fuse(dtype: torch.dtype) -> bool:
    """Both operators here are private to torch. Where a version lacks them, the plain layers run."""
    operators = torch.ops.mkldnn
    if not (torch.backends.mkldnn.is_available() and hasattr(operators, "_convolution_pointwise_")):
        return False
    if dtype == torch.bfloat16:
        return hasattr(operators, "_is_mkldnn_bf16_supported") and operators._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def conv_add_relu_(shortcut: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """ReLU(shortcut + the 1x1 convolution of x), written over `shortcut`. Autograd does not follow it."""
    padding, stride, dilation, groups = [0, 0], [1, 1], [1, 1], 1
    then_add = ("add", None)
    then_relu: Any = ("relu", [], None)
    fused = torch.ops.mkldnn._convolution_pointwise_.binary
    return fused(shortcut, x, weight, bias, padding, stride, dilation, groups, *then_add, *then_relu)


class ConvAddRelu(torch.autograd.Function):
    """The same for training, with the weight as a matrix [out,in]. It leaves `shortcut` as it is."""

    @staticmethod
    def forward(ctx: Any, shortcut: Tensor, x: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
        y = shortcut.clone(memory_format=torch.channels_last)
        conv_add_relu_(y, x, matrix[..., None, None], bias)
        ctx.save_for_backward(x, matrix, y)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        x, matrix, y = ctx.saved_tensors
        grad_sum = torch.ops.aten.threshold_backward(grad, y, 0)  # through the ReLU, in one pass
        grad_sum = grad_sum.contiguous(memory_format=torch.channels_last)
        rows = as_rows(grad_sum)
        return grad_sum, multiply_channels(grad_sum, matrix), rows.T @ as_rows(x), rows.sum(0)


class ConvAndShortcut(torch.autograd.Function):
    """A bottleneck's start: the 1x1 convolution of x by a matrix [out,in], and x itself for the shortcut.

    Autograd would make a wide gradient of x for the convolution, and then add it to the shortcut's. Here the product is
    summed straight into the shortcut's gradient, which nothing else may hold. That of `ConvAddRelu` is such a one.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, matrix)
        return multiply_channels(x, matrix.T), x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_shortcut: Tensor) -> tuple[Tensor, Tensor]:
        x, matrix = ctx.saved_tensors
        rows = as_rows(grad)
        grad_x = as_rows(grad_shortcut).addmm_(rows, matrix)
        return as_map(grad_x, x), rows.T @ as_rows(x)
