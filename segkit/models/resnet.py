"""Changes to a timm ResNet in place: attention inside it, multi-grid, fusion, checkpointing, a coarser stride."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from segkit.attention import CBAM, SqueezeExcite
from segkit.config import ModelConfig
from segkit.core.errors import InputError
from segkit.models.blocks import non_local_factory
from segkit.ops.batch_norm import norm_relu
from segkit.ops.bottleneck import close_bottleneck, normalised, open_bottleneck

RESIDUAL_BLOCKS = (BasicBlock, Bottleneck)
GATES: dict[str, type[SqueezeExcite | CBAM]] = {"se": SqueezeExcite, "cbam": CBAM}


def _stages(encoder: nn.Module) -> list[nn.Sequential]:
    chains = (module for module in encoder.modules() if isinstance(module, nn.Sequential) and len(module))
    return [chain for chain in chains if isinstance(chain[0], RESIDUAL_BLOCKS)]


def stages(encoder: nn.Module, key: str) -> list[Any]:
    """The ResNet's stages. `key` is the setting that needs them."""
    found = _stages(encoder)
    if not found:
        raise InputError(f"{key} needs a ResNet. Unset it, or set model.encoder to one, such as resnet50.")
    return found


def _blocks(stage: nn.Sequential) -> list[Any]:
    return [block for block in stage if isinstance(block, RESIDUAL_BLOCKS)]


def _last_norm(block: Any) -> Any:
    return block.bn3 if isinstance(block, Bottleneck) else block.bn2


def _spatial_convolutions(module: nn.Module) -> list[nn.Conv2d]:
    return [m for m in module.modules() if isinstance(m, nn.Conv2d) and m.kernel_size == (3, 3)]


def _dilate(convolution: nn.Conv2d, dilation: int) -> None:
    convolution.dilation = convolution.padding = (dilation, dilation)


@torch.no_grad()
def insert_attention(encoder: nn.Module, config: ModelConfig) -> None:
    """Add the gates and non-local blocks that `config` asks for. The encoder's function stays as it was."""
    if config.encoder_gate:
        for block in (block for stage in stages(encoder, "model.encoder_gate") for block in _blocks(stage)):
            if block.se is not None:
                raise InputError(f"model.encoder_gate: {config.encoder} has gates of its own. Unset the key.")
            norm = _last_norm(block)
            block.se = GATES[config.encoder_gate](norm.num_features)  # timm applies it just before the addition
            factor = block.se.start_constant()
            norm.weight /= factor
            norm.bias /= factor
    for number in sorted(set(config.encoder_nonlocal)):
        found = stages(encoder, "model.encoder_nonlocal")
        if number > len(found):
            raise InputError(f"model.encoder_nonlocal: this head uses stages 1 to {len(found)}. Choose among them.")
        stage = found[number - 1]
        stage.append(non_local_factory(config)(_last_norm(stage[-1]).num_features))


def apply_multi_grid(encoder: nn.Module, dilations: tuple[int, ...]) -> None:
    blocks = _blocks(stages(encoder, "model.multi_grid")[-1])
    if len(dilations) > len(blocks):
        raise InputError(f"model.multi_grid: the last stage has {len(blocks)} blocks. Give at most as many dilations.")
    for block, dilation in zip(blocks[-len(dilations) :], dilations, strict=True):
        for convolution in _spatial_convolutions(block):
            _dilate(convolution, dilation)


class _FusedBottleneck(Bottleneck):
    private = remade = False

    def forward(self: Any, x: Tensor) -> Tensor:
        y, x = open_bottleneck(x, self.conv1)
        y = norm_relu(self.conv2(norm_relu(y, self.bn1)), self.bn2)
        shortcut = x if self.downsample is None else normalised(self.downsample, x)
        return close_bottleneck(y, self.conv3, self.bn3, shortcut, private=self.private, remade=self.remade)


def _is_plain_bottleneck(block: Any) -> bool:
    if not isinstance(block, Bottleneck) or type(block.act3) is not nn.ReLU:
        return False
    extras = (block.se, block.aa, block.drop_block, block.drop_path)
    return all(extra is None or isinstance(extra, nn.Identity) for extra in extras)


def fuse_bottlenecks(encoder: nn.Module) -> None:
    """Only for segkit's own use of a model: hooks on a fused block's 1x1 convolutions would never be called."""
    for stage in _stages(encoder):
        blocks: list[Any] = list(stage)
        for index, (block, following) in enumerate(zip_longest(blocks, blocks[1:])):
            # A stage's input may be a feature that the head needs, so it must not be the shortcut that is overwritten.
            if _is_plain_bottleneck(block) and (index > 0 or block.downsample is not None):
                block.__class__, block.private = _FusedBottleneck, _is_plain_bottleneck(following)
                block.remade = block.private and index % 3 > 0  # each from the one before; every third is kept


class _CheckpointedStage(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        for block in self:
            x = checkpoint(block, x, use_reentrant=False) if torch.is_grad_enabled() else block(x)
        return x


def checkpoint_activations(encoder: nn.Module) -> None:
    """Keep only each block's input for the backward pass, which computes the rest again."""
    for stage in stages(encoder, "train.checkpoint_activations"):
        stage.__class__ = _CheckpointedStage


@contextmanager
def at_stride_16(encoder: nn.Module) -> Iterator[None]:
    """Run a stride-8 ResNet's weights at stride 16, where its last two stages cost a quarter."""
    third, fourth = stages(encoder, "train.coarse_share")[2:]
    shortcut = next(m for m in third[0].downsample.modules() if isinstance(m, nn.Conv2d))
    dilations = {m: m.dilation[0] for m in _spatial_convolutions(third) + _spatial_convolutions(fourth)}
    strided = (shortcut, next(iter(dilations)))
    for convolution, dilation in dilations.items():
        _dilate(convolution, max(dilation // 2, 1))
    for convolution in strided:
        convolution.stride = (2, 2)
    try:
        yield
    finally:
        for convolution, dilation in dilations.items():
            _dilate(convolution, dilation)
        for convolution in strided:
            convolution.stride = (1, 1)
