"""The two ends of a ResNet bottleneck on a CPU, with as few passes as can be over its wide input and result.

The last step is ReLU(shortcut + BatchNorm(1x1 convolution)). In training too that BatchNorm folds into the convolution:
if x has mean m and covariance C, the channel w . x has mean w . m and variance w' C w. x is a quarter as wide as the
result, which is then never made or stored unnormalised.
"""

from typing import Any

import torch
from torch import Tensor, nn

from segkit.ops.hardware import is_cpu_float32, is_recorded
from segkit.ops.scratch import scratch

MIN_POSITIONS_A_CHANNEL = 4
"""With fewer, w' C w costs more than it saves."""

# For oneDNN: padding, stride, dilation and groups; then the two operations that follow, each with its arguments.
_ADD_THEN_RELU: tuple[Any, ...] = ([0, 0], [1, 1], [1, 1], 1, "add", None, "relu", [], None)


def open_bottleneck(x: Tensor, convolution: nn.Conv2d) -> tuple[Tensor, Tensor]:
    """The first 1x1 convolution of x, and x again for the shortcut."""
    if is_cpu_float32(x) and x.requires_grad and convolution.bias is None:
        return _Fork.apply(x, convolution.weight.flatten(1))
    return convolution(x), x


def close_bottleneck(x: Tensor, convolution: nn.Conv2d, norm: nn.Module, shortcut: Tensor, private: bool) -> Tensor:
    """With `norm` folded away, this may overwrite `shortcut`.

    `private` promises that only the next bottleneck uses the result, whose gradient may then be overwritten too.
    """
    weight, bias = convolution.weight, convolution.bias
    if _onednn_takes(x) and x.dtype == weight.dtype == shortcut.dtype:
        if isinstance(norm, nn.Identity) and not (weight.requires_grad or x.requires_grad):
            return torch.ops.mkldnn._convolution_pointwise_.binary(shortcut, x, weight, bias, *_ADD_THEN_RELU)
        enough = x[:, 0].numel() >= MIN_POSITIONS_A_CHANNEL * x.shape[1]
        if type(norm) is nn.BatchNorm2d and norm.training and is_cpu_float32(x) and enough:
            return _AddConvolutionRelu.apply(shortcut, x, *_fold_batch_norm(x, weight.flatten(1), norm), private)
    return norm(convolution(x)).add_(shortcut).relu_()


def _onednn_takes(x: Tensor) -> bool:
    if not x.is_cpu or is_recorded() or not torch.backends.mkldnn.is_available():
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _as_rows(x: Tensor) -> Tensor:
    """[B,C,H,W] to [positions,C]."""
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def _as_map(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(len(like), *like.shape[2:], -1).permute(0, 3, 1, 2)


def _fold_batch_norm(x: Tensor, weight: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """The weight and bias that give the normalised convolution of this batch. Updates the running statistics."""
    rows = _as_rows(x)
    input_mean, covariance = _Moments.apply(rows)
    mean, variance = weight @ input_mean, (weight @ covariance * weight).sum(1).clamp(min=0)
    with torch.no_grad():
        norm.num_batches_tracked += 1
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * len(rows) / (len(rows) - 1), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return weight * scale[:, None], norm.bias - mean * scale


class _Moments(torch.autograd.Function):
    """The mean and covariance of rows. Autograd would store the centred rows, and take two products for one."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean = rows.mean(0)
        ctx.save_for_backward(rows, mean)
        centred = torch.sub(rows, mean, out=scratch("products", *rows.shape))
        return mean, centred.T @ centred / len(rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_mean: Tensor, grad_covariance: Tensor) -> Tensor:
        rows, mean = ctx.saved_tensors
        symmetric = (grad_covariance + grad_covariance.T) / len(rows)
        return torch.addmm(grad_mean / len(rows) - mean @ symmetric, rows, symmetric)


class _AddConvolutionRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shortcut: Tensor, x: Tensor, weight: Tensor, bias: Tensor, private: bool) -> Tensor:
        ctx.private = private
        y = torch.ops.mkldnn._convolution_pointwise.binary(x, shortcut, weight[..., None, None], bias, *_ADD_THEN_RELU)
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        x, weight, y = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, y, 0, grad_input=grad if ctx.private else torch.empty_like(y))
        rows = _as_rows(grad)
        return grad, _as_map(rows @ weight, x), rows.T @ _as_rows(x), rows.sum(0), None


class _Fork(torch.autograd.Function):
    """The two gradients of x are summed in the shortcut's, so one wide tensor serves a whole stage's backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, weight)
        return _as_map(_as_rows(x) @ weight.T, x), x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_shortcut: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), rows = ctx.saved_tensors, _as_rows(grad)
        return _as_map(_as_rows(grad_shortcut).addmm_(rows, weight), x), rows.T @ _as_rows(x)
