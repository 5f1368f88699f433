"""A second opinion on each mask, from a classifier that has not learnt from it.

A model learns a wrong mask by heart, and then agrees with it. Its encoder's features are changed far less by one
mask. So a linear classifier is fitted to those features, on the other images' masks only: a cross-validated probe.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FOLDS = 10
MAX_IMAGES = 300
CELLS_AN_IMAGE = 256
STEPS = 250
BATCH_SIZE = 1024
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.5


class Cells(NamedTuple):
    """Cells of one image, to learn from."""

    fold: int
    features: Tensor
    """[N,D]."""
    shares: Tensor
    """[N,K], of the classes."""


def draw_cells(fold: int, features: Tensor, shares: Tensor, generator: torch.Generator) -> Cells:
    """Small classes are drawn more often than their area asks, or the probe would never find them."""
    features, shares = features.flatten(1).T, shares.flatten(1).T
    odds = shares @ shares.sum(0).clamp(min=1).rsqrt()
    chosen = torch.multinomial(odds + 1e-12, CELLS_AN_IMAGE, replacement=True, generator=generator)
    return Cells(fold, features[chosen], shares[chosen])


class Probe:
    """One linear classifier for each fold, all fitted at once. Each is blind to its own fold's masks."""

    def __init__(self, images: Sequence[Cells], generator: torch.Generator) -> None:
        features = torch.cat([cells.features for cells in images])
        shares = torch.cat([cells.shares for cells in images])
        folds = torch.tensor([cells.fold for cells in images]).repeat_interleave(CELLS_AN_IMAGE)
        self.mean = features.mean(0)
        self.deviation = features.std(0).clamp(min=1e-4)
        features.sub_(self.mean).div_(self.deviation)
        prior = (shares.mean(0) + 1e-4).log()
        self.weights = torch.zeros(features.shape[1], FOLDS, shares.shape[1])
        self.biases = prior.repeat(FOLDS, 1)
        self._fit(features, shares, folds, generator)

    def standardised(self, features: Tensor) -> Tensor:
        """[D,rows,columns], so that each feature has the mean 0 and the variance 1 over the labelled images."""
        return (features - self.mean[:, None, None]) / self.deviation[:, None, None]

    def probabilities(self, features: Tensor, fold: int) -> Tensor:
        """[K,rows,columns], for an image of this fold."""
        logits = torch.einsum("dhw,dk->khw", self.standardised(features), self.weights[:, fold])
        return (logits + self.biases[fold, :, None, None]).softmax(0)

    @torch.enable_grad()
    def _fit(self, features: Tensor, shares: Tensor, folds: Tensor, generator: torch.Generator) -> None:
        weights, biases = self.weights.requires_grad_(), self.biases.requires_grad_()
        groups: list[dict[str, Any]] = [{"params": [weights]}, {"params": [biases], "weight_decay": 0}]
        optimizer = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
        for _ in range(STEPS):
            batch = torch.randint(len(features), (BATCH_SIZE,), generator=generator)
            logits = torch.einsum("nd,dfk->nkf", features[batch], weights) + biases.T
            losses = -(F.log_softmax(logits, 1) * shares[batch, :, None]).sum(1)
            is_taught = folds[batch, None] != torch.arange(FOLDS)
            optimizer.zero_grad()
            (losses * is_taught).mean().backward()
            optimizer.step()
            schedule.step()
        self.weights, self.biases = weights.detach(), biases.detach()
