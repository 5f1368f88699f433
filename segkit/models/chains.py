"""Sequences of layers, such as a stem or a head's, with less for the backward pass to keep."""

from typing import Any

from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

from segkit.ops.batch_norm import norm_relu


class FusedChain(nn.Sequential):
    """Takes each BatchNorm and the ReLU after it as one step."""

    def forward(self, x: Any) -> Tensor:
        layers = list(self)
        while layers:
            if len(layers) > 1 and type(layers[0]) is nn.BatchNorm2d and type(layers[1]) is nn.ReLU:
                x, layers = norm_relu(x, layers[0]), layers[2:]
            else:
                x, layers = layers[0](x), layers[1:]
        return x


def fuse_chains(model: nn.Module) -> None:
    """Only for segkit's own use of a model: hooks on the fused layers would never be called."""
    for chain in model.modules():
        if type(chain) in (nn.Sequential, Conv2dNormActivation) and nn.BatchNorm2d in map(type, chain.children()):
            chain.__class__ = FusedChain
