"""Muon (Jordan et al., 2024): momentum with its singular values evened out, so that rare patterns are learnt as fast
as common ones. The update is scaled to the size of AdamW's (Liu et al., 2025), so the two share their rates.

torch's own takes no convolutions, and computes in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOST_ROWS = 128
"""Output channels are evened out in blocks of at most this many. A weight's cost grows with its block's rows."""
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""s -> a s + b s^3 + c s^5, which in ITERATIONS takes any s in 0.002..1 to 0.68..1.2."""
ITERATIONS = 5
UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """For weights [out,in,...]. A step overwrites their gradients."""

    found_inf: Tensor

    def __init__(self, groups: list[dict[str, Any]], lr: float, momentum: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        taken, by_rows = 1 - self.found_inf, defaultdict(list)
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                direction = _as_blocks(self._nesterov(weight, taken * (1 - group["momentum"])))
                by_rows[direction.shape[1]].append((weight, direction, group))
                weight.mul_(1 - taken * (group["lr"] * group["weight_decay"]))
        for alike in by_rows.values():  # one batch of small products for all of them
            grams = [direction @ direction.mT for _, direction, _ in alike]
            roots = (taken * _inverse_root(torch.cat(grams))).split([len(gram) for gram in grams])
            for (weight, direction, group), root in zip(alike, roots, strict=True):
                length = group["lr"] * UPDATE_RMS * max(direction.shape[1:]) ** 0.5
                _as_blocks(weight).baddbmm_(root, direction, alpha=-length)

    def _nesterov(self, weight: Any, share: Tensor) -> Tensor:
        """With a `share` of 0, the momentum stays as it is, whatever the gradient holds."""
        if not (state := self.state[weight]):
            state["momentum_buffer"] = torch.zeros_like(weight)
        gradient = weight.grad.nan_to_num_(0, 0, 0)
        return gradient.lerp_(state["momentum_buffer"].lerp_(gradient, share), 1 - share)


def _as_blocks(weight: Tensor) -> Tensor:
    """A view [blocks, rows, the rest]. The rest lies in the order of memory, which a weight and its gradient share."""
    rows = next(rows for rows in range(MOST_ROWS, 0, -1) if len(weight) % rows == 0)
    columns = weight.numel() // len(weight)
    return weight.as_strided((len(weight) // rows, rows, columns), (rows * columns, columns, 1))


def _inverse_root(gram: Tensor) -> Tensor:
    """For gram = X X', the matrix that takes X to the result of its iteration. Only these small matrices iterate."""
    (a, b, c), identity = NEWTON_SCHULZ, torch.eye(gram.shape[1], device=gram.device, dtype=gram.dtype)
    bound = torch.linalg.matrix_norm(gram, keepdim=True) + 1e-14  # no eigenvalue is larger
    gram, root = gram / bound, identity * bound.rsqrt()
    for _ in range(ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        gram, root = factor @ gram @ factor, factor @ root
    return root
