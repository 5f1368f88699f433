"""Jobs with one part of the pipeline. Each prepares one side, and returns its work."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from contest import Side, Work
from inputs import Size, Twins, patches
from model_jobs import our_stream, their_loading

from segkit.evaluation import ConfusionMatrix
from segkit.models.weights import load_weights
from segkit.ops.cross_entropy import upsampled_cross_entropy
from segkit.runtime.device import PRECISIONS


def our_block(twins: Twins) -> torch.nn.Module:
    head = load_weights(twins.weights)[0].head
    return head.branches["position"][1] if twins.head == "danet" else head.block


def _their_block(twins: Twins) -> torch.nn.Module:
    head = twins.theirs(torch.device("cpu")).decode_head
    if twins.head == "ccnet":
        return torch.nn.Sequential(*[head.cca] * head.recurrence)
    return head.pam if twins.head == "danet" else head.nl_block


def block(twins: Twins, size: Size, side: Side) -> Work:
    """Forward and backward. Each side gets the memory layout and number type that its own encoder would hand it."""
    layout = torch.contiguous_format if side.is_peer and not side.tuned else torch.channels_last
    module = (_their_block if side.is_peer else our_block)(twins).to(side.hardware.device, memory_format=layout).train()

    def work_on(size: Size) -> Work:
        x, grad = torch.randn(2, 2, 512, *size, generator=torch.Generator().manual_seed(0))
        dtype = PRECISIONS[side.hardware.precision]
        x, grad = (t.to(side.hardware.device, dtype, memory_format=layout, copy=True) for t in (x.relu(), grad))

        def work() -> float:
            with side.hardware.autocast():
                y = module(x.requires_grad_())
            return torch.autograd.grad(y, [x, *module.parameters()], grad.to(y.dtype))[0][:, :, 0].float().norm().item()

        return work

    work_on((24, 24))()  # so that loading the libraries' code does not count as the block's memory
    return work_on(size)


def loss(classes: int, size: Size, side: Side) -> Work:
    from mmseg.models.losses import cross_entropy

    def work_on(size: Size) -> Work:
        logits = torch.randn(4, classes, size[0] // 8, size[1] // 8).to(side.hardware.device).requires_grad_()
        masks = torch.from_numpy(np.stack([patches(size, classes, seed) for seed in range(4)])).to(logits.device)
        longs, weights = masks.long(), torch.full(masks.shape, 1 / masks.numel(), device=logits.device)

        def work() -> float:
            with side.hardware.autocast():
                if side.is_peer:
                    value = cross_entropy(F.interpolate(logits, size, mode="bilinear"), longs)
                else:
                    value = upsampled_cross_entropy(logits, masks, weights)
            return (value + torch.autograd.grad(value, logits)[0].norm()).item()

        return work

    work_on((16, 16))()
    return work_on(size)


def samples(data: Path, size: Size, number: int, side: Side) -> Work:
    """Augmented crops from files, in one process. The first, untimed turn is the first pass."""
    from mmseg.registry import DATASETS

    crop, positions = (size[0] // 2, size[1] // 2), count()
    np.random.seed(0)
    if side.is_peer:
        dataset = DATASETS.build(their_loading(data, size, crop).dataset)
        draw: Any = lambda position: dataset[position % len(dataset)]["inputs"]  # noqa: E731
    else:
        draw = our_stream(data, 1, crop).crop_at
    return lambda: sum(len(draw(next(positions))) for _ in range(number))


def confusion(size: Size, side: Side) -> Work:
    from mmseg.evaluation import IoUMetric

    truth, guess = patches(size, 19, 0), patches(size, 19, 1)
    if not side.is_peer:
        return lambda: ConfusionMatrix.of(truth, guess, 19).union()
    longs = [torch.from_numpy(mask).long().to(side.hardware.device) for mask in (guess, truth)]
    return lambda: IoUMetric.intersect_and_union(*longs, 19, 255)[1].numpy()
