"""Several 1x1 convolutions of one map, as the queries, keys and values of attention are."""

from typing import Any

import torch
from torch import Tensor, nn

from segkit.ops.convolution import PLAIN_CONVOLUTIONS
from segkit.ops.hardware import is_eager_on_cpu
from segkit.ops.layout import as_rows, fresh_map


def project(x: Tensor, *layers: nn.Module, gain: Tensor | None = None) -> tuple[Tensor, ...]:
    """Each layer's result for x [B,C,H,W], as [B,H,W,channels], the last times `gain`. Then x for the shortcut."""
    plain: list[Any] = [layer for layer in layers if is_only_its_weights(layer)]
    if not is_eager_on_cpu(x) or len(plain) < len(layers):
        *results, last = (layer(x).permute(0, 2, 3, 1) for layer in layers)
        return *results, last if gain is None else gain * last, x
    parameters = [tensor for layer in plain for tensor in (layer.weight.flatten(1), layer.bias)]
    if gain is not None:  # on the weights it costs no pass over the map
        parameters[-2:] = (gain * tensor for tensor in parameters[-2:])
    laid_out = x.contiguous(memory_format=torch.channels_last)
    forks = laid_out is x  # or the shortcut would lose the caller's layout
    results = Projections.apply(forks, laid_out, *(parameter.to(x.dtype) for parameter in parameters))
    return *(result.permute(0, 2, 3, 1) for result in results[: len(layers)]), results[-1] if forks else x


def is_hooked(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks)


def is_only_its_weights(layer: nn.Module) -> bool:
    """A layer that has been hooked, pruned or wrapped must be called."""
    return type(layer) in PLAIN_CONVOLUTIONS and not is_hooked(layer)


def times(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """Each position of a map times a matrix [in,out]. Autograd does not follow it."""
    y = fresh_map(x, matrix.shape[1])
    if bias is None:
        torch.mm(as_rows(x), matrix, out=as_rows(y))
    else:
        torch.addmm(bias, as_rows(x), matrix, out=as_rows(y))
    return y


class Projections(torch.autograd.Function):
    """Takes a map, then each matrix and its bias. Autograd would make a gradient of the map for each, and sum them.

    With `forks`, the map itself is the last result, and so a shortcut's gradient joins the same sum.
    """

    @staticmethod
    def forward(ctx: Any, forks: bool, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        ctx.save_for_backward(x, *weights)
        return *(times(x, weight.T, bias) for weight, bias in zip(weights, biases, strict=True)), *[x] * forks

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        grad_x, grad_parameters = fresh_map(x), []
        if forks := len(grads) > len(weights):
            grad_x.copy_(grads[-1])
        for number, weight in enumerate(weights):
            rows = as_rows(grads[number])
            as_rows(grad_x).addmm_(rows, weight, beta=min(number + forks, 1))
            grad_parameters += [rows.T @ as_rows(x), rows.sum(0)]
        return None, grad_x, *grad_parameters
