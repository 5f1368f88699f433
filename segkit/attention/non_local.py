import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segkit.attention.block import AttentionBlock, projection
from segkit.ops.global_attention import non_local_attention

MODES = ("gaussian", "embedded_gaussian", "dot_product", "concatenation")


class NonLocal(AttentionBlock):
    """The non-local block (Wang et al., "Non-local Neural Networks", 2018).

    z_i = x_i + BN(W_z (1/Z) sum_j f(x_i, x_j) g(x_j)), where theta, phi and g project to d = C / reduction, and

        gaussian            f = exp(x_i . x_j)                    Z = sum_j f
        embedded_gaussian   f = exp(theta_i . phi_j / sqrt(d))    Z = sum_j f       (`scale=False`: no sqrt(d))
        dot_product         f = theta_i . phi_j                   Z = the number of keys
        concatenation       f = ReLU(w . [theta_i; phi_j])        Z = the number of keys

    `subsample` max-pools phi and g by 2. A new block is the identity. [B,C,H,W] in and out.
    """

    def __init__(
        self,
        channels: int,
        mode: str = "embedded_gaussian",
        *,
        subsample: bool = False,
        scale: bool = True,
        reduction: int = 2,
    ) -> None:
        super().__init__()
        if mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
        width = max(channels // reduction, 1)
        self.mode, self.subsample = mode, subsample
        self.scale = width**-0.5 if scale and mode == "embedded_gaussian" else 1.0
        self.theta = nn.Identity() if mode == "gaussian" else _small_projection(channels, width)
        self.phi = nn.Identity() if mode == "gaussian" else _small_projection(channels, width)
        self.g = _small_projection(channels, width)
        self.w = nn.Parameter(0.01 * torch.randn(2, width)) if mode == "concatenation" else None
        norm = nn.BatchNorm2d(channels)
        nn.init.zeros_(norm.weight)
        self.out = nn.Sequential(nn.Conv2d(width, channels, 1, bias=False), norm)

    def forward(self, x: Tensor) -> Tensor:
        theta, phi, g = self.theta(x), self._pool(self.phi(x)), self._pool(self.g(x))
        return x + self.out(non_local_attention(theta, phi, g, self.mode, self.scale, self.w))

    def _pool(self, x: Tensor) -> Tensor:
        if not self.subsample:
            return x
        # Repeating an odd last row or column keeps it among the keys, and lets a 1x1 map through.
        return F.max_pool2d(F.pad(x, (0, 1, 0, 1), mode="replicate"), 2)

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        theta = self.theta(x)[0, :, row, column]
        phi = self._pool(self.phi(x))[0].permute(1, 2, 0)
        keys = phi.shape[0] * phi.shape[1]
        if self.mode == "dot_product":
            weights = phi @ theta / keys
        elif self.w is not None:
            weights = (theta @ self.w[0] + phi @ self.w[1]).relu() / keys
        else:
            energy = self.scale * phi @ theta
            weights = energy.flatten().softmax(0).view_as(energy)
        return {"non-local": weights}


def _small_projection(channels: int, width: int) -> nn.Conv2d:
    layer = projection(channels, width)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.zeros(width))
    return layer
