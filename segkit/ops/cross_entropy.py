"""Cross-entropy on upsampled logits that are never held whole: each band is made, scored and differentiated."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from segkit.ops.hardware import at_least_float32, band_elements, without_autocast
from segkit.ops.upsampling import Axis, linear_axis, row_bands, spans


def upsampled_cross_entropy(logits: Tensor, target: Tensor, weights: Tensor, align_corners: bool = False) -> Tensor:
    """The sum over pixels of `weights` times -log p(target).

    logits: [B,K,h,w]. target, weights: [B,H,W]. A target out of range must have weight 0.
    """
    with without_autocast(logits):
        return _CrossEntropy.apply(at_least_float32(logits), target, weights, align_corners)


@torch.no_grad()
def true_class_probability(logits: Tensor, target: Tensor, align_corners: bool = False) -> Tensor:
    """p(target) at each pixel, [B,H,W]."""
    logits = at_least_float32(logits)
    probability = logits.new_empty(target.shape)
    with without_autocast(logits):
        for images, band, log_p, index in _scored_bands(logits, target, *_axes(logits, target, align_corners)):
            probability[images, band] = log_p.gather(1, index)[:, 0].exp()
    return probability


def _axes(logits: Tensor, target: Tensor, align_corners: bool) -> list[Axis]:
    sizes = zip(logits.shape[2:], target.shape[1:], strict=True)
    return [linear_axis(small, large, align_corners, logits.device, logits.dtype) for small, large in sizes]


def _scored_bands(
    logits: Tensor, target: Tensor, rows: Axis, columns: Axis
) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """For each band: its images, its rows, log-probabilities [b,K,rows,W], and the target as an index into them."""
    batch, classes = logits.shape[:2]
    for images in spans(batch, max(band_elements(logits.device) // (classes * rows.size * columns.size), 1)):
        for band in row_bands(rows.size, classes * columns.size, logits.device):
            source, row_weights = rows.part(band)
            log_p = (row_weights.T @ columns.spread(logits[images, :, source].contiguous())).log_softmax(1)
            yield images, band, log_p, target[images, None, band].long().clamp(max=classes - 1)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, weights: Tensor, align_corners: bool) -> Tensor:
        rows, columns = _axes(logits, target, align_corners)
        loss, grad = logits.new_zeros(()), torch.zeros_like(logits)
        for images, band, log_p, index in _scored_bands(logits, target, rows, columns):
            weight = weights[images, None, band].to(logits.dtype)
            loss -= (log_p.gather(1, index) * weight).sum()
            grad_band = log_p.exp_().mul_(weight).scatter_add_(1, index, -weight)  # weight * (p - one hot)
            source, row_weights = rows.part(band)
            columns.add_gathered(row_weights @ grad_band, grad[images, :, source])
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * grad_loss, None, None, None
