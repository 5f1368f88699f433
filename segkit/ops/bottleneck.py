"""The two ends of a residual bottleneck on a CPU, with as few passes as can be over its wide input and result.

The last step is shortcut + BatchNorm(1x1 convolution), and in a ResNet a ReLU. With the BatchNorm folded in, that is
one call to oneDNN, and the result is never made or stored unnormalised.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from segkit.ops.batch_norm import can_fold, fold, norm_relu
from segkit.ops.hardware import is_cpu_float32, is_recorded
from segkit.ops.layout import as_map, as_rows, fresh_map
from segkit.ops.projection import Projections, is_hooked, is_only_its_weights, times
from segkit.ops.recompute import recomputable


def open_bottleneck(x: Tensor, convolution: nn.Conv2d) -> tuple[Tensor, Tensor]:
    """The first 1x1 convolution of x, and x again for the shortcut."""
    if is_cpu_float32(x) and x.requires_grad and convolution.bias is None:
        return _Fork.apply(x, convolution.weight.flatten(1))
    return convolution(x), x


def close_bottleneck(
    x: Tensor, convolution: nn.Conv2d, norm: nn.Module, shortcut: Tensor, *, private: bool, remade: bool
) -> Tensor:
    """With `norm` folded away, this may overwrite `shortcut`.

    `private` promises that only the next bottleneck uses the result, whose gradient may then be overwritten too.
    `remade` makes the result `recomputable`, which saves memory if the shortcut is too, or is kept anyway.
    """
    weight = convolution.weight
    if _onednn_takes(x) and x.dtype == weight.dtype == shortcut.dtype:
        if isinstance(norm, nn.Identity) and not (weight.requires_grad or x.requires_grad):
            return _add_convolution_(shortcut, x, weight, convolution.bias, relu=True)
        if can_fold(x, norm):
            return _AddConvolution.apply(shortcut, x, *fold(x, convolution, norm), True, private, remade)
    return norm_relu(convolution(x), norm, shortcut, remade=remade)


def normalised(layers: nn.Sequential, x: Tensor) -> Tensor:
    """layers(x), where those are mostly a 1x1 convolution and a BatchNorm, as in a shortcut that widens."""
    if not _folds(layers, x):
        return layers(x)
    return Projections.apply(False, x, *fold(x, *layers))[0]


def add_normalised(shortcut: Tensor, layers: nn.Sequential, x: Tensor) -> Tensor:
    """shortcut + layers(x)."""
    if not (_folds(layers, x) and _onednn_takes(x)):
        return shortcut + layers(x)
    return _AddConvolution.apply(shortcut, x, *fold(x, *layers), False, False, False)


def _folds(layers: nn.Sequential, x: Tensor) -> bool:
    convolution: Any = layers[0]
    if len(layers) != 2 or not is_only_its_weights(convolution) or is_hooked(layers) or is_hooked(layers[1]):
        return False
    is_a_matrix = convolution.kernel_size == convolution.stride == (1, 1) and convolution.bias is None
    return is_a_matrix and can_fold(x, layers[1])


def _onednn_takes(x: Tensor) -> bool:
    if not x.is_cpu or is_recorded() or not torch.backends.mkldnn.is_available():
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _add_convolution_(total: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    # Padding, stride, dilation and groups; then the two operations that follow, each with its arguments.
    settings: Any = ([0, 0], [1, 1], [1, 1], 1, "add", None, "relu" if relu else None, [], None)
    return torch.ops.mkldnn._convolution_pointwise_.binary(total, x, weight, bias, *settings)


def _add_convolution(shortcut: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, relu: bool) -> Tensor:
    return _add_convolution_(fresh_map(shortcut).copy_(shortcut), x, matrix[..., None, None], bias, relu)


class _AddConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shortcut: Tensor, x: Tensor, matrix: Tensor, bias: Tensor, relu: bool, private: bool, remade: bool
    ) -> Tensor:
        ctx.private, inputs, compute = private, (shortcut, x, matrix, bias), partial(_add_convolution, relu=relu)
        y = recomputable(compute, *inputs) if remade else compute(*inputs)
        ctx.save_for_backward(x, matrix, y if relu else None)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix, y = ctx.saved_tensors
        if y is not None:
            grad = torch.ops.aten.threshold_backward(grad, y, 0, grad_input=grad if ctx.private else fresh_map(y))
        rows = as_rows(grad)
        return grad, times(grad, matrix), rows.T @ as_rows(x), rows.sum(0), None, None, None


class _Fork(torch.autograd.Function):
    """The two gradients of x are summed in the shortcut's, so one wide tensor serves a whole stage's backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, matrix)
        return times(x, matrix.T), x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_shortcut: Tensor) -> tuple[Tensor, Tensor]:
        (x, matrix), rows = ctx.saved_tensors, as_rows(grad)
        return as_map(as_rows(grad_shortcut).addmm_(rows, matrix), x), rows.T @ as_rows(x)
