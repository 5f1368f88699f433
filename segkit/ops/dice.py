"""The soft Dice loss on upsampled logits, a patch at a time."""

from typing import Any

import torch
from torch import Tensor

from segkit.ops.cross_entropy import as_index
from segkit.ops.precision import at_least_float32, without_autocast
from segkit.ops.upsampling import Upsampled


def upsampled_dice(logits: Tensor, target: Tensor, align_corners: bool = False) -> Tensor:
    """The mean over classes of 1 - 2 sum(p y) / sum(p + y), where a class that `target` lacks counts as 0.

    logits: [B,K,h,w]. target: [B,H,W]. A target out of range is ignored.
    """
    with without_autocast(logits):
        predicted, overlap, true = _ClassSums.apply(at_least_float32(logits), target, align_corners)
        dice = 2 * overlap / (predicted + true).clamp(min=1)
        return ((1 - dice) * (true > 0)).mean()


def _probabilities_and_truth(scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both [b,K,rows,columns], and 0 at ignored pixels."""
    labelled = (target[:, None] < scores.shape[1]).to(scores.dtype)
    truth = torch.zeros_like(scores).scatter_(1, as_index(target, scores), labelled)
    probabilities = scores.movedim(2, 0).softmax(2).movedim(0, 2)  # with rows outermost, as the patch lies in memory
    return probabilities.mul_(labelled), truth


class _ClassSums(torch.autograd.Function):
    """For each class, the sums of p, of p y and of y."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, align_corners: bool) -> Tensor:
        ctx.save_for_backward(logits, target)
        ctx.align_corners = align_corners
        sums = logits.new_zeros(3, logits.shape[1])
        for patch, scores in Upsampled(logits, target.shape[1:], align_corners):
            p, y = _probabilities_and_truth(scores, target[patch])
            sums += torch.stack([terms.sum((0, 2, 3)) for terms in (p, p * y, y)])
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_sums: Tensor) -> tuple[Tensor, None, None]:
        logits, target = ctx.saved_tensors
        grad_predicted, grad_overlap, _ = grad_sums[..., None, None]
        upsampled = Upsampled(logits, target.shape[1:], ctx.align_corners)
        grad = torch.zeros_like(logits)
        with without_autocast(logits):
            for patch, scores in upsampled:
                p, y = _probabilities_and_truth(scores, target[patch])
                grad_p = y.mul_(grad_overlap).add_(grad_predicted)
                # Through the softmax, in place: p g - p sum(p g).
                grad_patch = grad_p.mul_(p)
                grad_patch.addcmul_(p, grad_patch.sum(1, keepdim=True), value=-1)
                upsampled.add_gradient(patch, grad_patch, grad)
        return grad, None, None
