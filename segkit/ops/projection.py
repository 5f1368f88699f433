"""Several 1x1 convolutions of one map, as the queries, keys and values of attention are."""

from typing import Any

import torch
from torch import Tensor, nn

from segkit.ops.convolution import PLAIN_CONVOLUTIONS
from segkit.ops.hardware import is_cpu_float32


def project(x: Tensor, *layers: nn.Module, gain: Tensor | None = None) -> tuple[Tensor, ...]:
    """Each layer's result for x [B,C,H,W], as [B,H,W,channels]. The last is multiplied by `gain`."""
    plain: list[Any] = [layer for layer in layers if _is_only_its_weights(layer)]
    if not is_cpu_float32(x) or len(plain) < len(layers):
        *results, last = (layer(x).permute(0, 2, 3, 1) for layer in layers)
        return *results, last if gain is None else gain * last
    parameters = [tensor for layer in plain for tensor in (layer.weight.flatten(1), layer.bias)]
    if gain is not None:  # on the weights it costs no pass over the map
        parameters[-2:] = (gain * tensor for tensor in parameters[-2:])
    return _Projections.apply(x.permute(0, 2, 3, 1).contiguous(), *parameters)


def _is_only_its_weights(layer: nn.Module) -> bool:
    """A layer that has been hooked, pruned or wrapped must be called."""
    return type(layer) in PLAIN_CONVOLUTIONS and not (layer._forward_hooks or layer._forward_pre_hooks)


class _Projections(torch.autograd.Function):
    """Autograd would make a gradient of x for each layer, and then sum them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        weights, biases = parameters[::2], parameters[1::2]
        ctx.save_for_backward(x, *weights)
        return tuple(nn.functional.linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        x, *weights = ctx.saved_tensors
        grad_x, grad_parameters = torch.empty_like(x), []
        for number, (grad, weight) in enumerate(zip(grads, weights, strict=True)):
            rows = grad.flatten(0, 2)
            grad_x.flatten(0, 2).addmm_(rows, weight, beta=min(number, 1))
            grad_parameters += [rows.T @ x.flatten(0, 2), rows.sum(0)]
        return grad_x, *grad_parameters
