"""Cross-entropy on upsampled logits that are never held whole: each patch is made, scored and differentiated."""

import math
from typing import Any

import torch
from torch import Tensor

from segkit.ops.dispatch import uses_triton
from segkit.ops.precision import at_least_float32, without_autocast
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
    """The loss and its gradient. The softmax is in place and in base 2, whose exponential is twice as fast on a CPU."""
    upsampled = Upsampled(logits / math.log(2), target.shape[1:], align_corners)
    loss = logits.new_zeros(())
    grad = logits.new_zeros(logits.shape)
    for patch, scores in upsampled:
        index = as_index(target[patch], scores)
        weight = weights[patch][:, None].to(logits.dtype)
        scores -= scores.amax(1, keepdim=True)
        true_score = scores.gather(1, index)
        exponentials = scores.exp2_()
        total = exponentials.sum(1, keepdim=True)
        loss += (weight * (total.log2() - true_score)).sum()
        # The gradient is weight * (softmax - one_hot(target)).
        grad_patch = exponentials.mul_(weight / total).scatter_add_(1, index, -weight)
        upsampled.add_gradient(patch, grad_patch, grad)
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
