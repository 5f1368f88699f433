"""The loss of a model's named outputs."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.config import Config
from segkit.core.errors import InputError
from segkit.core.labels import IGNORE
from segkit.ops.cross_entropy import true_class_probability, upsampled_cross_entropy
from segkit.ops.dice import upsampled_dice
from segkit.training.consistency import category_consistent_loss

RAREST = 1e-5


def class_weights(config: Config, pixels: np.ndarray) -> Tensor:
    """Those given, times frequency^-class_balance scaled so that the average pixel weighs 1."""
    given = config.loss.class_weights or [1.0] * len(pixels)
    if len(given) != len(pixels) or not any(given):
        raise InputError(f"loss.class_weights needs {len(pixels)} weights, one for each class and not all 0.")
    frequency = pixels / pixels.sum()
    balance = np.maximum(frequency, RAREST) ** -config.loss.class_balance
    return torch.tensor(given * balance / (balance @ frequency), dtype=torch.float32)


class Loss:
    """Called on a part of the batch, it gives that part's share: the shares of all parts sum to the batch's loss."""

    def __init__(self, config: Config, weights: Tensor, device: torch.device) -> None:
        self.config, self.align_corners = config.loss, config.model.align_corners
        self.batch_size = config.train.batch_size
        self.weights = F.pad(weights, (0, IGNORE + 1 - len(weights))).to(device)
        self.can_be_replayed = not (self.config.lovasz or config.model.category_consistent)
        if self.config.lovasz:
            from segmentation_models_pytorch.losses import LovaszLoss  # a second to import

            self.lovasz = LovaszLoss("multiclass", ignore_index=IGNORE)

    def pixel_weights(self, masks: Tensor) -> Tensor:
        return self.weights[masks.int()]

    def __call__(self, outputs: dict[str, Tensor], masks: Tensor, batch_weight: Tensor) -> Tensor:
        """`batch_weight` is the sum of `pixel_weights` over the whole batch, on all processes."""
        config = self.config
        weights = self.pixel_weights(masks)
        share = len(masks) / self.batch_size
        divisor = batch_weight.clamp(min=1e-12) if config.divisor == "valid" else masks.numel() / share
        total = weights.new_zeros(())
        for name, output in outputs.items():
            if name == "embedding":
                total = total + config.consistency_weight * share * category_consistent_loss(output, masks)
            elif name == "main":
                mined = self._hard_pixels(output, masks, weights) if config.ohem else None
                term = self._cross_entropy(output, masks, weights / divisor if mined is None else mined * share)
                total = total + config.cross_entropy * term + share * self._overlap(output, masks)
            else:  # the auxiliary head, and DANet's branches
                weight = config.aux_weight if name == "aux" else 1
                total = total + weight * self._cross_entropy(output, masks, weights / divisor)
        return total

    def _cross_entropy(self, logits: Tensor, masks: Tensor, weights: Tensor) -> Tensor:
        return upsampled_cross_entropy(logits, masks, weights, self.align_corners)

    def _hard_pixels(self, logits: Tensor, masks: Tensor, weights: Tensor) -> Tensor:
        """Online hard example mining: weights that average over the pixels whose true class is unlikely."""
        probability = true_class_probability(logits, masks, self.align_corners).masked_fill_(masks == IGNORE, 2)
        least = min(self.config.ohem_min_kept * len(masks), masks.numel())
        threshold = probability.flatten().kthvalue(least).values.clamp(min=self.config.ohem_threshold)
        kept = weights * (probability <= threshold)
        return kept / kept.sum().clamp(min=1e-12)

    def _overlap(self, logits: Tensor, masks: Tensor) -> Tensor | float:
        """Dice and Lovasz. The latter needs full-size logits, and some pixel to score."""
        total = self.config.dice * upsampled_dice(logits, masks, self.align_corners) if self.config.dice else 0.0
        if self.config.lovasz and (masks != IGNORE).any():
            logits = F.interpolate(logits.float(), masks.shape[1:], mode="bilinear", align_corners=self.align_corners)
            total = total + self.config.lovasz * self.lovasz(logits.contiguous(), masks.long())
        return total
