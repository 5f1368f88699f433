"""Folding a BatchNorm into the 1x1 convolution before it, in training.

If the convolution's input x has mean m and covariance C over the batch, its output channel w . x has mean w . m and
variance w' C w. So the batch's statistics are known before the output is, and fold into the weights as the running ones
do at inference. That pays where x is narrower than the output, which is then never made or stored unnormalised.
"""

from typing import Any

import torch
from torch import Tensor

from segkit.ops.cpu.pointwise import multiply_channels
from segkit.ops.layout import as_rows


def fold_batch_statistics(x: Tensor, convolution: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """The matrix [out,in] and bias that give norm(convolution(x)) for this batch. Updates the running statistics.

    Only for float32: in bf16 the terms of w' C w would cancel to noise.
    """
    count = x[:, 0].numel()
    weight = convolution.weight.flatten(1)
    input_mean, input_covariance = _MeanAndCovariance.apply(x)
    mean = weight @ input_mean
    variance = (weight @ input_covariance * weight).sum(1).clamp(min=0)
    with torch.no_grad():
        norm.num_batches_tracked += 1
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return weight * scale[:, None], norm.bias - mean * scale


class _MeanAndCovariance(torch.autograd.Function):
    """Of the channels, over all positions. Autograd would store the centred map, and take two products for one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = as_rows(x)
        mean = rows.mean(0)
        centred = rows - mean
        ctx.save_for_backward(x, mean)
        return mean, centred.T @ centred / len(rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_mean: Tensor, grad_covariance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        count = x[:, 0].numel()
        symmetric = (grad_covariance + grad_covariance.T) / count
        return multiply_channels(x, symmetric, grad_mean / count - mean @ symmetric)
