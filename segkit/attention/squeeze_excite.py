from torch import Tensor, nn

from segkit.attention.block import AttentionBlock


def bottleneck_mlp(channels: int, reduction: int) -> nn.Sequential:
    hidden = max(channels // reduction, 1)
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))


class SqueezeExcite(AttentionBlock):
    """Squeeze-and-excitation (Hu et al., 2018).

    out_c = s_c x_c, with s = sigmoid(W2 ReLU(W1 mean_hw(x))) and C / reduction hidden units. [B,C,H,W] in and out.
    """

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.mlp = bottleneck_mlp(channels, reduction)

    def forward(self, x: Tensor) -> Tensor:
        return x * self._gate(x)[:, :, None, None]

    def _gate(self, x: Tensor) -> Tensor:
        return self.mlp(x.mean((2, 3))).sigmoid()

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        return {"channel gate": self._gate(x)[0]}

    def start_constant(self) -> float:
        """Zero the last layer, so that the block starts by multiplying with a constant, which is returned."""
        for parameter in self.mlp[-1].parameters():
            nn.init.zeros_(parameter)
        return 1 / 2
