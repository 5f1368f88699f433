"""Muon (Jordan et al., 2024): the momentum is orthogonalised, which takes all its singular values near 1, so that
rare patterns are learnt as fast as common ones. The update is scaled to the size of AdamW's (Liu et al., 2025), so the
two share their learning rates.

torch's own takes no convolutions, and computes in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAX_BLOCK_ROWS = 128
"""Output channels are orthogonalised in blocks of at most this many. A weight's cost grows with its block's rows."""
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""s -> a s + b s^3 + c s^5, which in ITERATIONS takes any s in 0.002..1 to 0.68..1.2."""
ITERATIONS = 5
UPDATE_RMS = 0.2


class _Update(NamedTuple):
    weight: Tensor
    direction: Tensor
    """The Nesterov momentum, in blocks."""
    lr: float


class Muon(torch.optim.Optimizer):
    """For weights [out,in,...]. A step overwrites their gradients."""

    found_inf: Tensor
    """As for torch's fused optimisers: 1 makes the step change nothing, and the host does not wait to read it."""

    def __init__(self, groups: list[dict[str, Any]], lr: float, momentum: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        enabled = 1 - self.found_inf
        by_block_rows = defaultdict(list)
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                direction = _as_blocks(self._nesterov(weight, enabled * (1 - group["momentum"])))
                by_block_rows[direction.shape[1]].append(_Update(weight, direction, group["lr"]))
                weight.mul_(1 - enabled * (group["lr"] * group["weight_decay"]))
        for updates in by_block_rows.values():
            _apply_orthogonalised(updates, enabled)

    def _nesterov(self, weight: Any, gradient_share: Tensor) -> Tensor:
        """With a share of 0, the momentum stays as it is, whatever the gradient holds."""
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        gradient = weight.grad.nan_to_num_(0, 0, 0)
        momentum = state["momentum_buffer"].lerp_(gradient, gradient_share)
        return gradient.lerp_(momentum, 1 - gradient_share)


def _apply_orthogonalised(updates: list[_Update], enabled: Tensor) -> None:
    """Blocks with as many rows have Gram matrices of one size, so they all iterate as one batch."""
    grams = [update.direction @ update.direction.mT for update in updates]
    all_roots = enabled * _inverse_root(torch.cat(grams))
    roots = all_roots.split([len(gram) for gram in grams])
    for (weight, direction, lr), root in zip(updates, roots, strict=True):
        step_size = lr * UPDATE_RMS * max(direction.shape[1:]) ** 0.5
        _as_blocks(weight).baddbmm_(root, direction, alpha=-step_size)


def _as_blocks(weight: Tensor) -> Tensor:
    """A view [blocks, rows, the rest]. The rest lies in the order of memory, which a weight and its gradient share."""
    rows = next(rows for rows in range(MAX_BLOCK_ROWS, 0, -1) if len(weight) % rows == 0)
    columns = weight.numel() // len(weight)
    return weight.as_strided((len(weight) // rows, rows, columns), (rows * columns, columns, 1))


def _inverse_root(gram: Tensor) -> Tensor:
    """For gram = X X', about gram^-1/2: the matrix that takes X to the result of its Newton-Schulz iteration.

    So only these small square matrices iterate, and X is multiplied once.
    """
    a, b, c = NEWTON_SCHULZ
    identity = torch.eye(gram.shape[1], device=gram.device, dtype=gram.dtype)
    bound = torch.linalg.matrix_norm(gram, keepdim=True) + 1e-14  # no eigenvalue is larger
    gram = gram / bound
    root = identity * bound.rsqrt()
    for _ in range(ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        gram = factor @ gram @ factor
        root = factor @ root
    return root
