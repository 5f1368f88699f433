"""Attention blocks. Each takes its channel count first, maps [B,C,H,W] to the same shape, and needs only torch."""

from segkit.attention.block import AttentionBlock
from segkit.attention.cbam import CBAM
from segkit.attention.criss_cross import CrissCross
from segkit.attention.dual import ChannelAttention, PositionAttention
from segkit.attention.non_local import NonLocal
from segkit.attention.sca import SCA, StackedSCA
from segkit.attention.squeeze_excite import SqueezeExcite

__all__ = [
    "CBAM",
    "SCA",
    "AttentionBlock",
    "ChannelAttention",
    "CrissCross",
    "NonLocal",
    "PositionAttention",
    "SqueezeExcite",
    "StackedSCA",
]
