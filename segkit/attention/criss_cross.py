import torch
from torch import Tensor, nn

from segkit.attention.block import AttentionBlock, projection
from segkit.ops.criss_cross import criss_cross_attention, criss_cross_weights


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
            q, k, v = self.query(x), self.key(x), self.value(x)
            x = x + self.gamma * criss_cross_attention(q, k, v)
        return x

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        """After n passes: the last pass's weights, followed back through the earlier ones to the block's input."""
        passes, maps = [], {}
        for count in range(1, self.recurrence + 1):
            q, k, v = self.query(x), self.key(x), self.value(x)
            passes.append(criss_cross_weights(q, k))
            maps[f"pass {count}"] = _follow_back(passes, row, column)
            x = x + self.gamma * criss_cross_attention(q, k, v)
        return maps


def _follow_back(passes: list[tuple[Tensor, Tensor]], row: int, column: int) -> Tensor:
    """[H,W]: how much of one position's result comes from each position of the first pass's input."""
    row_weights = passes[0][0]
    share = row_weights.new_zeros(row_weights.shape[1:3])
    share[row, column] = 1
    for row_weights, column_weights in reversed(passes):
        along_rows = torch.einsum("hw,hwv->hv", share, row_weights[0])
        along_columns = torch.einsum("hw,hwu->uw", share, column_weights[0])
        share = along_rows + along_columns
    return share
