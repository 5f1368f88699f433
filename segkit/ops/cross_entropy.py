"""Cross-entropy on upsampled logits that are never held whole: each patch is made, scored and differentiated."""

import math
from typing import Any

import torch
from torch import Tensor

from segkit.ops.hardware import at_least_float32, uses_triton, without_autocast
from segkit.ops.upsampling import Upsampled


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
        for patch, scores in Upsampled(logits, target.shape[1:], align_corners):
            probability[patch] = scores.softmax(1).gather(1, as_index(target[patch], scores))[:, 0]
    return probability


def as_index(target: Tensor, scores: Tensor) -> Tensor:
    """[B,1,H,W], for gathering along the classes. Ignored pixels point at the last."""
    return target[:, None].long().clamp(max=scores.shape[1] - 1)


def _in_patches(logits: Tensor, target: Tensor, weights: Tensor, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The softmax is by hand, in place and in base 2, whose exponential is twice as fast on a CPU."""
    upsampled = Upsampled(logits / math.log(2), target.shape[1:], align_corners)
    loss, grad = logits.new_zeros(()), logits.new_zeros(logits.shape)
    for patch, scores in upsampled:
        index, weight = as_index(target[patch], scores), weights[patch][:, None].to(logits.dtype)
        true = scores.sub_(scores.amax(1, keepdim=True)).gather(1, index)
        total = scores.exp2_().sum(1, keepdim=True)
        loss += (weight * (total.log2() - true)).sum()
        upsampled.add_gradient(patch, scores.mul_(weight / total).scatter_add_(1, index, -weight), grad)
    return loss * math.log(2), grad


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, weights: Tensor, align_corners: bool) -> Tensor:
        if uses_triton(logits):
            from segkit.ops.triton.cross_entropy import loss_and_gradient

            loss, grad = loss_and_gradient(logits, target, weights, align_corners)
        else:
            loss, grad = _in_patches(logits, target, weights, align_corners)
        ctx.save_for_backward(grad)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * grad_loss, None, None, None
