"""Heads: from the encoder's features, a list ending in the deepest, to named outputs at their own resolution."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation as ConvNormReLU

from segkit.core.errors import InputError
from segkit.models.blocks import BlockFactory
from segkit.models.decoder import Detail
from segkit.ops.precision import without_autocast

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


class Head(nn.Module):
    """`forward` returns logits under "main", and in training further outputs that only the loss reads."""

    def classifiers(self) -> list[nn.Conv2d]:
        """The layers with one output for each class."""
        return [layer for layer in self.modules() if isinstance(layer, Classifier)]

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        """What one position of the deepest feature map attends to, as in `AttentionBlock.attends`."""
        return {}

    def contiguous_layers(self) -> list[nn.Module]:
        """Those whose weights must keep torch's default memory layout."""
        return []


class FCNHead(Head):
    """Two 3x3 convolutions with a block between them, then a third over their input and result."""

    def __init__(
        self,
        channels: Sequence[int],
        width: int,
        classes: int,
        make_block: BlockFactory,
        *,
        dropout: float,
        detail: bool,
        embedding: bool,
        contiguous_block: bool,
    ) -> None:
        """`contiguous_block` is for a user's block, which may call `view` in ways that channels last does not allow."""
        super().__init__()
        self.contiguous_block = contiguous_block
        self.before = ConvNormReLU(channels[-1], width)
        self.block = make_block(width)
        self.after = ConvNormReLU(width, width)
        self.fuse = ConvNormReLU(channels[-1] + width, width)
        self.detail = Detail(channels, width) if detail else None
        self.classifier = Classifier(self.detail.out_channels if self.detail else width, classes, dropout)
        self.embedding = nn.Conv2d(width, EMBEDDING_CHANNELS, 1) if embedding else None

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        x = self._block_input(features[-1])
        attended = self.block(x)
        _check_result(self.block, x, attended)
        x = self.fuse(torch.cat([features[-1], self.after(attended)], 1))
        if self.detail:
            x = self.detail(features, x)
        outputs = {"main": self.classifier(x)}
        if self.training and self.embedding:
            outputs["embedding"] = self.embedding(attended)
        return outputs

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        attends = getattr(self.block, "attends", None)
        maps = attends(self._block_input(x), row, column) if attends else {}
        _check_maps(self.block, maps)
        return maps

    def contiguous_layers(self) -> list[nn.Module]:
        return [self.block] if self.contiguous_block else []

    def _block_input(self, features: Tensor) -> Tensor:
        x = self.before(features)
        return x.contiguous() if self.contiguous_block else x


class DualHead(Head):
    """DANet: a branch for each block, summed. In training, each of two branches is also classified alone."""

    def __init__(
        self,
        channels: Sequence[int],
        width: int,
        classes: int,
        blocks: dict[str, nn.Module],
        *,
        dropout: float,
        detail: bool,
    ) -> None:
        super().__init__()
        self.branches: Any = nn.ModuleDict()
        for name, block in blocks.items():
            self.branches[name] = nn.Sequential(ConvNormReLU(channels[-1], width), block, ConvNormReLU(width, width))
        self.detail = Detail(channels, width) if detail else None
        self.classifier = Classifier(self.detail.out_channels if self.detail else width, classes, dropout)
        self.branch_classifiers = nn.ModuleDict()
        if len(blocks) > 1:
            self.branch_classifiers.update({name: Classifier(width, classes, dropout) for name in blocks})

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        results = {name: branch(features[-1]) for name, branch in self.branches.items()}
        first, *others = results.values()
        x = sum(others, first)
        if self.detail:
            x = self.detail(features, x)
        outputs = {"main": self.classifier(x)}
        if self.training:
            outputs |= {name: classifier(results[name]) for name, classifier in self.branch_classifiers.items()}
        return outputs

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        maps: dict[str, Tensor] = {}
        for before, block, _ in self.branches.values():
            maps |= block.attends(before(x), row, column)
        return maps


def auxiliary_head(channels: int, classes: int, dropout: float) -> nn.Sequential:
    """Logits from the last stage but one, which only the loss reads."""
    width = max(channels // 4, 1)
    return nn.Sequential(ConvNormReLU(channels, width), Classifier(width, classes, dropout))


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
