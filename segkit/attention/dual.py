"""The two blocks of DANet (Fu et al., "Dual Attention Network for Scene Segmentation", 2019)."""

import torch
from torch import Tensor, nn

from segkit.attention.block import AttentionBlock, projection
from segkit.ops.global_attention import softmax_attention
from segkit.ops.layout import as_map, as_positions
from segkit.ops.precision import at_least_float32, without_autocast


class PositionAttention(AttentionBlock):
    """out_i = x_i + gamma * sum_j softmax_j(q_i . k_j) v_j, over all positions j.

    q and k have C / reduction channels: 8 as in the authors' code, 1 as in the paper. [B,C,H,W] in and out.
    """

    def __init__(self, channels: int, reduction: int = 8) -> None:
        super().__init__()
        self.query = projection(channels, channels // reduction)
        self.key = projection(channels, channels // reduction)
        self.value = projection(channels, channels)
        self.gamma = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.query(x), self.key(x), self.value(x)
        return x + self.gamma * softmax_attention(q, k, v)

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        energy = as_positions(self.key(x))[0] @ self.query(x)[0, :, row, column]
        return {"position": energy.softmax(0).view(x.shape[2:])}


class ChannelAttention(AttentionBlock):
    """out = x + gamma * softmax(-X X') X, with X the C x N matrix of x.

    The minus is the authors' code, and published weights depend on it; `sign="paper"` drops it. There are no
    projections, so `channels` sizes nothing. [B,C,H,W] in and out.
    """

    def __init__(self, channels: int | None = None, sign: str = "code") -> None:
        super().__init__()
        if sign not in ("code", "paper"):
            raise ValueError(f"sign must be 'code' or 'paper', not {sign!r}")
        self.sign = -1 if sign == "code" else 1
        self.gamma = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        positions = as_positions(x)
        weights = self._weights(positions).to(x.dtype)
        return x + self.gamma * as_map(positions @ weights.mT, x)

    def _weights(self, positions: Tensor) -> Tensor:
        with without_autocast(positions):  # a sum over all positions is too large for 16 bits
            positions = at_least_float32(positions)
            energy = positions.mT @ positions
            return (self.sign * energy).softmax(-1)

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        """The channels that are drawn on, by each channel in proportion to its strength at this position."""
        strengths = nn.functional.normalize(x[0, :, row, column].abs(), p=1, dim=0)
        return {"channel": strengths @ self._weights(as_positions(x))[0]}
