import torch
from torch import Tensor, nn

from segkit.attention.block import AttentionBlock
from segkit.attention.squeeze_excite import bottleneck_mlp


class CBAM(AttentionBlock):
    """The convolutional block attention module (Woo et al., 2018).

    x' = Mc x, with Mc = sigmoid(MLP(mean_hw x) + MLP(max_hw x)), then
    out = Ms x', with Ms = sigmoid(conv7x7([mean_c x'; max_c x'])). [B,C,H,W] in and out.
    """

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.mlp = bottleneck_mlp(channels, reduction)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        x = x * self._channel_gate(x)
        return x * self._spatial_gate(x)

    def _channel_gate(self, x: Tensor) -> Tensor:
        return (self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))).sigmoid()[:, :, None, None]

    def _spatial_gate(self, x: Tensor) -> Tensor:
        return self.spatial(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid()

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        channel = self._channel_gate(x)
        return {"channel gate": channel.flatten(), "spatial gate": self._spatial_gate(x * channel)[0, 0]}

    def start_constant(self) -> float:
        """Zero the last layers, so that the block starts by multiplying with a constant, which is returned."""
        for parameter in (*self.mlp[-1].parameters(), *self.spatial.parameters()):
            nn.init.zeros_(parameter)
        return 1 / 4
