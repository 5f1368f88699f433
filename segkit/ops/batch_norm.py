"""BatchNorm in training, in float32 on a CPU, with one tensor less for the backward pass to keep.

After a 1x1 convolution it folds into the weights, as at inference: if x has mean m and covariance C, the channel w . x
has mean w . m and variance w' C w. That pays where x is narrower than the result.
"""

from typing import Any

import torch
from torch import Tensor, nn

from segkit.ops.hardware import is_cpu_float32
from segkit.ops.layout import as_rows, fresh_map
from segkit.ops.projection import times
from segkit.ops.recompute import recomputable

MIN_POSITIONS_A_CHANNEL = 4
"""With fewer, w' C w costs more than it saves."""


def norm_relu(x: Tensor, norm: Any) -> Tensor:
    """ReLU(norm(x)), which is `recomputable`."""
    if not (_uses_the_batch(x, norm) and x[:, 0].numel() > 1):
        return norm(x).relu_()
    norm.num_batches_tracked += 1
    mean, variance = torch.batch_norm_update_stats(x.detach(), norm.running_mean, norm.running_var, norm.momentum)
    return _NormRelu.apply(x, norm.weight, norm.bias, mean, (variance + norm.eps).rsqrt())


def can_fold(x: Tensor, norm: nn.Module) -> bool:
    return _uses_the_batch(x, norm) and x[:, 0].numel() >= MIN_POSITIONS_A_CHANNEL * x.shape[1]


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
    if type(norm) is not nn.BatchNorm2d or not is_cpu_float32(x):
        return False
    return norm.training and norm.affine and norm.track_running_stats and norm.momentum is not None


def _scale_shift_relu(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift[:, None, None], x, scale[:, None, None], out=fresh_map(x)).relu_()


class _NormRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_std: Tensor) -> Tensor:
        scale = weight * inverse_std
        y = recomputable(_scale_shift_relu, x, scale, bias - mean * scale)
        ctx.save_for_backward(x, y, scale, mean, inverse_std)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """For g, the gradient before the ReLU, and the normalised input u: scale (g - mean(g) - u mean(g u))."""
        x, y, scale, mean, inverse_std = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, y, 0, grad_input=fresh_map(y))
        _, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward(
            grad, x, scale, None, None, mean, inverse_std, True, 0.0, [False, True, True]
        )
        share = -scale / x[:, 0].numel()
        slope = share * grad_weight * inverse_std
        offset, slope, scale = (term[:, None, None] for term in (share * grad_bias - slope * mean, slope, scale))
        return torch.addcmul(offset, grad, scale, out=grad).addcmul_(x, slope), grad_weight, grad_bias, None, None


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
