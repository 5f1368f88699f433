import torch
from torch import Tensor, nn

from segkit.attention.block import AttentionBlock, plus, projection
from segkit.ops.criss_cross import criss_cross_attention, criss_cross_weights
from segkit.ops.projection import project


class CrissCross(AttentionBlock):
    """Recurrent criss-cross attention (Huang et al., "CCNet", 2019).

    out_i = x_i + gamma * sum_j softmax_j(q_i . k_j) v_j, over the H + W - 1 positions j in the row and column of i.
    Each further pass reuses the weights; after two, every position has reached every other. [B,C,H,W] in and out.
    """

    def __init__(self, channels: int, recurrence: int = 2) -> None:
        super().__init__()
        if recurrence < 1:
            raise ValueError(f"recurrence must be 1 or more, not {recurrence}")
        self.recurrence = recurrence
        self.query = projection(channels, channels // 8)
        self.key = projection(channels, channels // 8)
        self.value = projection(channels, channels)
        self.gamma = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.recurrence):
            x = self._one_pass(x)
        return x

    def _one_pass(self, x: Tensor) -> Tensor:
        query, key, value, x = project(x, self.query, self.key, self.value, gain=self.gamma)
        return plus(criss_cross_attention(query, key, value), x)

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        """After n passes: the last pass's weights, followed back through the earlier ones to the block's input."""
        passes, maps = [], {}
        for count in range(1, self.recurrence + 1):
            passes.append(criss_cross_weights(*project(x, self.query, self.key)[:2]))
            reach = passes[0][0].new_zeros(x.shape[2:])
            reach[row, column] = 1
            for in_row, in_column in reversed(passes):
                reach = torch.einsum("hw,hwv->hv", reach, in_row[0]) + torch.einsum("hw,hwu->uw", reach, in_column[0])
            maps[f"pass {count}"] = reach
            x = self._one_pass(x)
        return maps
