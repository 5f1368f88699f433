"""Spatial and channel-wise attention (Chen et al., "SCA-CNN", 2017)."""

from collections.abc import Iterator
from typing import cast

from torch import Tensor, nn

from segkit.attention.block import AttentionBlock
from segkit.ops.layout import as_map, as_positions
from segkit.ops.precision import at_least_float32

VARIANTS = ("S", "C", "C-S", "S-C")


class SCA(AttentionBlock):
    """Attention guided by a state vector h.

        C:  beta  = softmax over channels  of u . tanh(w mean_hw(x)_c + b + W h)      x <- (C beta) x
        S:  alpha = softmax over positions of u . tanh(W_s x_i + b + W h)             x <- (N alpha) x

    `variant` names the stages in order. The weights have a mean of 1, as in the authors' code.
    x: [B,C,H,W], as is the result. h: [B,state_size], or None for zeros; `state_size` is C unless given.
    """

    def __init__(self, channels: int, variant: str = "C-S", state_size: int | None = None, hidden: int = 64) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise ValueError(f"variant must be one of {', '.join(VARIANTS)}, not {variant!r}")
        self.state_size = state_size or channels
        self.stages = nn.ModuleDict(
            {name: _Scorer(1 if name == "C" else channels, self.state_size, hidden) for name in variant.split("-")}
        )

    def forward(self, x: Tensor, h: Tensor | None = None) -> Tensor:
        for name in self.stages:
            x = x * self._weights(name, x, h)
        return x

    def _weights(self, stage: str, x: Tensor, h: Tensor | None) -> Tensor:
        h = x.new_zeros(x.shape[0], self.state_size) if h is None else h
        scorer = self.stages[stage]
        if stage == "C":
            channel_means = x.mean((2, 3))[..., None]
            return scorer(channel_means, h)[..., None].to(x.dtype)
        return as_map(scorer(as_positions(x), h), x).to(x.dtype)

    def attends(self, x: Tensor, row: int, column: int, h: Tensor | None = None) -> dict[str, Tensor]:
        maps: dict[str, Tensor] = {}
        for name in self.stages:
            weights = self._weights(name, x, h)
            maps |= {"channel gate": weights.flatten()} if name == "C" else {"spatial gate": weights[0, 0]}
            x = x * weights
        return maps


class _Scorer(nn.Module):
    """Weights [B,n,1], with a mean of 1, for n items [B,n,features]."""

    def __init__(self, features: int, state_size: int, hidden: int) -> None:
        super().__init__()
        self.item = nn.Linear(features, hidden)
        self.state = nn.Linear(state_size, hidden, bias=False)
        self.u = nn.Linear(hidden, 1, bias=False)

    def forward(self, items: Tensor, h: Tensor) -> Tensor:
        hidden = (self.item(items) + self.state(h)[:, None]).tanh()
        scores = self.u(hidden)
        return at_least_float32(scores).softmax(1) * items.shape[1]


class StackedSCA(AttentionBlock):
    """SCA at several depths, with a convolution between one layer and the next. [B,C,H,W] in and out.

    A given h [B,state_size] guides every layer, as in the paper. Segmentation has no caption decoder to supply one,
    so without it an LSTM cell, fed the pooled features, updates h before each layer. That part is segkit's own.
    """

    def __init__(self, channels: int, layers: int = 2, variant: str = "C-S", state_size: int = 64) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(channels, state_size)
        self.layers = nn.ModuleList(SCA(channels, variant, state_size) for _ in range(layers))
        self.between = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU())
            for _ in range(layers - 1)
        )

    def forward(self, x: Tensor, h: Tensor | None = None) -> Tensor:
        x, h = list(self._inputs(x, h))[-1]
        return self.layers[-1](x, h)

    def _inputs(self, x: Tensor, given: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The map and the state that each layer receives."""
        state, h = None, given
        for depth in range(len(self.layers)):
            if depth:
                x = self.between[depth - 1](self.layers[depth - 1](x, h))
            if given is None:
                state = self.cell(x.mean((2, 3)), state)
                h = state[0]
            yield x, h

    def attends(self, x: Tensor, row: int, column: int) -> dict[str, Tensor]:
        maps = {}
        for depth, (features, h) in enumerate(self._inputs(x, None)):
            layer = cast(SCA, self.layers[depth])
            for name, weights in layer.attends(features, row, column, h).items():
                maps[f"layer {depth + 1} {name}"] = weights
        return maps
