"""BatchNorm in training on a CPU, with one tensor less for the backward pass to keep.

After a 1x1 convolution it folds into the weights, as at inference: if x has mean m and covariance C, the channel w . x
has mean w . m and variance w' C w. That pays where x is narrower than the result.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from segkit.ops.hardware import is_eager_on_cpu
from segkit.ops.layout import as_rows, fresh_map
from segkit.ops.projection import times
from segkit.ops.recompute import recomputable

MIN_POSITIONS_A_CHANNEL = 4
"""With fewer, w' C w costs more than it saves."""


def norm_relu(x: Tensor, norm: Any, *shortcut: Tensor, remade: bool = True) -> Tensor:
    """ReLU(norm(x)), with the shortcut added before the ReLU if there is one. `remade` makes it `recomputable`."""
    if not (_uses_the_batch(x, norm) and x[:, 0].numel() > 1):
        return reduce(Tensor.add_, shortcut, norm(x)).relu_()
    norm.num_batches_tracked += 1
    x = x.contiguous(memory_format=torch.channels_last)  # the kernel takes the result's layout to be the input's
    mean, variance = torch.batch_norm_update_stats(x.detach(), norm.running_mean, norm.running_var, norm.momentum)
    return _NormRelu.apply(remade, x, norm.weight, norm.bias, mean, (variance + norm.eps).rsqrt(), *shortcut)


def can_fold(x: Tensor, norm: nn.Module) -> bool:
    """Not in bf16, in which the terms of w' C w would cancel to noise."""
    is_worth_it = x[:, 0].numel() >= MIN_POSITIONS_A_CHANNEL * x.shape[1]
    return _uses_the_batch(x, norm) and x.dtype == torch.float32 and is_worth_it


def fold(x: Tensor, convolution: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """The matrix and bias that give norm(convolution(x)) for this batch. Updates the running statistics."""
    count, weight = x[:, 0].numel(), convolution.weight.flatten(1)
    input_mean, covariance = _Moments.apply(x)
    mean, variance = weight @ input_mean, (weight @ covariance * weight).sum(1).clamp(min=0)
    with torch.no_grad():
        norm.num_batches_tracked += 1
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return weight * scale[:, None], norm.bias - mean * scale


def _uses_the_batch(x: Tensor, norm: nn.Module) -> bool:
    if type(norm) is not nn.BatchNorm2d or not is_eager_on_cpu(x):
        return False
    return norm.training and norm.affine and norm.track_running_stats and norm.momentum is not None


def _scale_shift_relu(x: Tensor, scale: Tensor, shift: Tensor, *shortcut: Tensor) -> Tensor:
    """By BatchNorm's kernel, the one that takes float32 factors for a bf16 map without converting either."""
    out = fresh_map(x), scale.new_empty(0), scale.new_empty(0)
    torch.native_batch_norm(x, scale, shift, torch.zeros_like(scale), torch.ones_like(scale), False, 0, 0, out=out)
    return reduce(Tensor.add_, shortcut, out[0]).relu_()


class _NormRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        remade: bool,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        inverse_std: Tensor,
        *shortcut: Tensor,
    ) -> Tensor:
        scale, ctx.shortcuts = weight * inverse_std, len(shortcut)
        inputs = x, scale, bias - mean * scale, *shortcut
        y = recomputable(_scale_shift_relu, *inputs) if remade else _scale_shift_relu(*inputs)
        ctx.save_for_backward(x, y, weight, mean, inverse_std)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """For g, the gradient before the ReLU, and the normalised input u: scale (g - mean(g) - u mean(g u))."""
        x, y, weight, mean, inverse_std = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, y, 0, grad_input=fresh_map(y))
        in_place = x.dtype == torch.float32 and not ctx.shortcuts  # bf16 would round each term, and a shortcut needs g
        grad_x, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward(
            grad, x, weight, None, None, mean, inverse_std, True, 0.0, [not in_place, True, True]
        )
        if in_place:
            share = -(scale := weight * inverse_std) / x[:, 0].numel()
            slope = share * grad_weight * inverse_std
            offset, slope, scale = (term[:, None, None] for term in (share * grad_bias - slope * mean, slope, scale))
            grad_x = torch.addcmul(offset, grad, scale, out=grad).addcmul_(x, slope)
        return None, grad_x, grad_weight, grad_bias, None, None, *[grad] * ctx.shortcuts


class _Moments(torch.autograd.Function):
    """The mean and covariance over positions. Autograd would store the centred map, and take two products for one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = as_rows(x)
        ctx.save_for_backward(x, mean := rows.mean(0))
        centred = torch.sub(rows, mean, out=as_rows(fresh_map(x)))
        return mean, centred.T @ centred / len(rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_mean: Tensor, grad_covariance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        count = x[:, 0].numel()
        symmetric = (grad_covariance + grad_covariance.T) / count
        return times(x, symmetric, grad_mean / count - mean @ symmetric)
