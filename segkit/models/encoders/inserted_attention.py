"""Attention inside a ResNet. Until it has learnt something, the network computes exactly what it did without it."""

from collections.abc import Collection
from typing import Any

import torch
from timm.models.resnet import Bottleneck
from torch import nn

from segkit.attention import CBAM, SqueezeExcite
from segkit.core.errors import InputError
from segkit.models.blocks import BlockFactory
from segkit.models.encoders.resnet import residual_blocks

GATES: dict[str, type[SqueezeExcite | CBAM]] = {"se": SqueezeExcite, "cbam": CBAM}


@torch.no_grad()
def insert_gates(stages: list[nn.Sequential], gate: str) -> None:
    """On every residual branch. Each starts as a constant factor, which the BatchNorm before it makes up for."""
    for stage in stages:
        for block in residual_blocks(stage):
            if block.se is not None:
                raise InputError("model.encoder_gate: this model.encoder has gates of its own. Unset the key.")
            norm = _last_norm(block)
            block.se = GATES[gate](norm.num_features)  # timm applies it just before the addition
            factor = block.se.start_constant()
            norm.weight /= factor
            norm.bias /= factor


def append_non_local(stages: list[nn.Sequential], numbers: Collection[int], factory: BlockFactory) -> None:
    """After each of the stages with these numbers, which count from 1."""
    for number in sorted(set(numbers)):
        if number > len(stages):
            raise InputError(f"model.encoder_nonlocal: this head uses stages 1 to {len(stages)}. Choose among them.")
        stage = stages[number - 1]
        stage.append(factory(_last_norm(stage[-1]).num_features))


def _last_norm(block: Any) -> Any:
    return block.bn3 if isinstance(block, Bottleneck) else block.bn2
