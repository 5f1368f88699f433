"""The one place where fast paths enter a model."""

from typing import TypeVar

from torch import nn

from segkit.models.chains import fuse_chains
from segkit.models.resnet import fuse_bottlenecks

M = TypeVar("M", bound=nn.Module)


def accelerate(model: M, enabled: bool = True) -> M:
    if enabled:
        fuse_bottlenecks(model)
        fuse_chains(model)
    return model
