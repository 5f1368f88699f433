"""Heads: from the encoder's features, a list ending in the deepest, to named outputs at their own resolution."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation as CBR

from segkit.attention import ChannelAttention, PositionAttention
from segkit.config import ModelConfig
from segkit.core.errors import InputError
from segkit.models.blocks import block_factory
from segkit.ops.convolution import use_fast_convolutions
from segkit.ops.hardware import without_autocast

EMBEDDING_CHANNELS = 16


class Classifier(nn.Conv2d):
    """Channel dropout and a 1x1 convolution. It keeps full precision, because 16-bit logits tie."""

    def __init__(self, channels: int, classes: int, dropout: float) -> None:
        super().__init__(channels, classes, 1)
        self.dropout = nn.Dropout2d(dropout)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, x: Tensor) -> Tensor:
        with without_autocast(x):
            return super().forward(self.dropout(x).to(self.weight.dtype))


class _Rung(nn.Module):
    """A coarse map, upsampled and joined with a finer one."""

    def __init__(self, fine_channels: int, channels: int, width: int) -> None:
        super().__init__()
        self.fine = CBR(fine_channels, width, 1, activation_layer=None)
        self.coarse = CBR(channels, width, 1, activation_layer=None) if channels != width else nn.Identity()
        self.join = CBR(width, width)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        upsampled = F.interpolate(self.coarse(coarse), fine.shape[2:], mode="bilinear")
        return self.join((self.fine(fine) + upsampled).relu_())


class Detail(nn.Module):
    """Joins the head's result with the encoder's features at strides 8 and 4, where edges are still sharp."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.width = max(width // 2, 1)
        self.at_8, self.at_4 = _Rung(channels[1], width, width), _Rung(channels[0], width, self.width)

    def forward(self, features: list[Tensor], x: Tensor) -> Tensor:
        return self.at_4(features[0], self.at_8(features[1], x))


class FCNHead(nn.Module):
    """Two convolutions with a block between them, then a third over their input and result."""

    def __init__(self, channels: list[int], width: int, classes: int, config: ModelConfig) -> None:
        super().__init__()
        self.before = CBR(channels[-1], width)
        self.block = block_factory(config)(width)
        self.after = CBR(width, width)
        self.fuse = CBR(channels[-1] + width, width)
        use_fast_convolutions(self.fuse)  # which then takes a list for a concatenation
        self.detail = Detail(channels, width) if config.detail else None
        self.classifier = Classifier(self.detail.width if self.detail else width, classes, config.dropout)
        self.embedding = nn.Conv2d(width, EMBEDDING_CHANNELS, 1) if config.category_consistent else None

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        x = self.before(features[-1])
        attended = self.block(x)
        _check_result(self.block, x, attended)
        fused = self.fuse([features[-1], self.after(attended)])
        outputs = {"main": self.classifier(self.detail(features, fused) if self.detail else fused)}
        if self.training and self.embedding:
            outputs["embedding"] = self.embedding(attended)
        return outputs

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        attends = getattr(self.block, "attends", None)
        maps = attends(self.before(x), row, column) if attends else {}
        _check_maps(self.block, maps)
        return maps


def _check_result(block: nn.Module, x: Tensor, result: object) -> None:
    """A user's block may return anything, and the error from the next layer would not point at it."""
    if torch.compiler.is_exporting():  # comparing sizes could fix them in the graph
        return
    if isinstance(result, Tensor) and result.is_floating_point() and result.shape == x.shape:
        return
    found = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
    raise InputError(
        f"model.head: the block {type(block).__name__} was given {list(x.shape)} and returned {found}. "
        "Make its `forward` return one floating-point tensor with the shape of its input, [B,C,H,W]."
    )


def _check_maps(block: nn.Module, maps: object) -> None:
    if not isinstance(maps, dict) or not all(isinstance(m, Tensor) and m.ndim in (1, 2) for m in maps.values()):
        raise InputError(
            f"model.head: {type(block).__name__}.attends returned something that cannot be shown. Make it return a "
            "dict from titles to tensors: [H,W] for weights over positions, or [C] for weights over channels."
        )


class DualHead(nn.Module):
    """DANet: a position branch and a channel branch, summed. In training, each of two is also classified alone."""

    def __init__(self, channels: list[int], width: int, classes: int, config: ModelConfig) -> None:
        super().__init__()
        blocks = {
            "position": PositionAttention(width, config.position_reduction),
            "channel": ChannelAttention(width, config.channel_sign),
        }
        names = [name for name in blocks if config.danet_branches in (name, "both")]
        self.branches: Any = nn.ModuleDict(
            {name: nn.Sequential(CBR(channels[-1], width), blocks[name], CBR(width, width)) for name in names}
        )
        self.detail = Detail(channels, width) if config.detail else None
        self.classifier = Classifier(self.detail.width if self.detail else width, classes, config.dropout)
        self.branch_classifiers = nn.ModuleDict(
            {name: Classifier(width, classes, config.dropout) for name in names if len(names) > 1}
        )

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        results = {name: branch(features[-1]) for name, branch in self.branches.items()}
        first, *others = results.values()
        fused = sum(others, first)
        outputs = {"main": self.classifier(self.detail(features, fused) if self.detail else fused)}
        if self.training:
            outputs |= {name: classifier(results[name]) for name, classifier in self.branch_classifiers.items()}
        return outputs

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        maps: dict[str, Tensor] = {}
        for before, block, _ in self.branches.values():
            maps |= block.attends(before(x), row, column)
        return maps


def build_head(channels: list[int], classes: int, config: ModelConfig) -> nn.Module:
    head = DualHead if config.head == "danet" else FCNHead
    return head(channels, config.width or max(channels[-1] // 4, 1), classes, config)


def build_auxiliary_head(channels: int, classes: int, config: ModelConfig) -> nn.Module:
    width = max(channels // 4, 1)
    return nn.Sequential(CBR(channels, width), Classifier(width, classes, config.dropout))
