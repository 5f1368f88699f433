"""timm's ResNets, whose stages and dilations segkit knows how to change."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn

from segkit.core.errors import InputError
from segkit.models.encoders.stage import Stage
from segkit.models.encoders.timm import TimmEncoder

RESIDUAL_BLOCKS = (BasicBlock, Bottleneck)


class ResNetEncoder(TimmEncoder):
    can_be_replayed = True

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.min_side = 1  # every layer pads for itself
        self.can_run_coarser = self.strides[-1] == 8
        for name, stage in _named_stages(network).items():
            if type(stage) is nn.Sequential:
                network.set_submodule(name, Stage(OrderedDict(stage.named_children())))

    def resnet_stages(self, key: str) -> list[Any]:
        return list(_named_stages(self.network).values())

    def checkpoint_activations(self) -> None:
        for stage in self.resnet_stages("train.checkpoint_activations"):
            stage.checkpointed = True

    @contextmanager
    def coarser(self) -> Iterator[None]:
        """At stride 16 the third stage strides again, and the last two have half the dilation and cost a quarter."""
        third, fourth = self.resnet_stages("train.coarse_share")[2:]
        dilations = {layer: layer.dilation[0] for layer in _3x3_convolutions(third) + _3x3_convolutions(fourth)}
        shortcut = next(layer for layer in third[0].downsample.modules() if isinstance(layer, nn.Conv2d))
        strided = (shortcut, _3x3_convolutions(third)[0])
        for layer, dilation in dilations.items():
            _dilate(layer, max(dilation // 2, 1))
        for layer in strided:
            layer.stride = (2, 2)
        try:
            yield
        finally:
            for layer, dilation in dilations.items():
                _dilate(layer, dilation)
            for layer in strided:
                layer.stride = (1, 1)


def encoder_for(network: nn.Module) -> TimmEncoder:
    """The Encoder for a network of timm's."""
    return ResNetEncoder(network) if _named_stages(network) else TimmEncoder(network)


def residual_blocks(stage: nn.Sequential) -> list[Any]:
    """Without a non-local block that was appended to the stage."""
    return [block for block in stage if isinstance(block, RESIDUAL_BLOCKS)]


def apply_multi_grid(stage: nn.Sequential, dilations: tuple[int, ...]) -> None:
    """Give the stage's last blocks these dilations."""
    blocks = residual_blocks(stage)
    if len(dilations) > len(blocks):
        raise InputError(f"model.multi_grid: the last stage has {len(blocks)} blocks. Give at most as many dilations.")
    for block, dilation in zip(blocks[-len(dilations) :], dilations, strict=True):
        for convolution in _3x3_convolutions(block):
            _dilate(convolution, dilation)


def _named_stages(network: nn.Module) -> dict[str, nn.Sequential]:
    return {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, nn.Sequential) and len(module) and isinstance(module[0], RESIDUAL_BLOCKS)
    }


def _3x3_convolutions(module: nn.Module) -> list[nn.Conv2d]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3)]


def _dilate(convolution: nn.Conv2d, dilation: int) -> None:
    convolution.dilation = convolution.padding = (dilation, dilation)
