"""segkit and mmsegmentation's defaults in turns, in one process, on the same weights and inputs: make bench

Both run on the CPU in float32, with no allocator setting. Name parts to run only those: predict step loss confusion.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import peer
import torch
import torch.nn.functional as F
from measuring import extra_cost, processor

import segkit
from segkit.evaluation import ConfusionMatrix
from segkit.inference import Predictor
from segkit.inference.networks import TorchNetwork
from segkit.models.mmseg import convert_checkpoint
from segkit.ops.cross_entropy import upsampled_cross_entropy
from segkit.ops.hardware import Hardware
from segkit.training.step import Learner

HARDWARE = Hardware.choose("cpu", "fp32")


def compare(work: str, theirs: Callable[[], Any], ours: Callable[[], Any], tolerance: float, turns: int = 2) -> None:
    """A first, untimed turn warms both up and checks that they agree: on a loss, or on a share of the entries."""
    expected, actual = np.asarray(theirs(), float), np.asarray(ours(), float)
    difference = np.mean(expected != actual) if expected.ndim else abs(actual / expected - 1)
    if not difference <= tolerance:
        raise SystemExit(f"{work}: the results differ by {difference:.2g}")
    costs = np.array([[extra_cost(theirs), extra_cost(ours)] for _ in range(turns)])
    (slow, fast), (heavy, light) = costs[..., 0].min(0), costs[..., 1].max(0)
    print(f"| {work} | {slow:.3g} | {fast:.3g} | {slow / fast:.1f}x | {heavy:,.0f} | {light:,.0f} |", flush=True)


def twins(head: str) -> tuple[Any, Any, Any]:
    """Their model, and ours with its card, converted from their checkpoint."""
    settings = peer.config(head)
    theirs = peer.build(settings)
    with tempfile.TemporaryDirectory() as folder:
        return theirs, *convert_checkpoint(peer.save(theirs, settings, Path(folder, "c.pth")))


def images(count: int, size: tuple[int, int]) -> torch.Tensor:
    return (255 * F.interpolate(torch.rand(count, 3, 24, 32), size, mode="bilinear")).byte()


def predict_with(head: str) -> None:
    theirs, model, card = twins(head)
    predictor, image = Predictor(TorchNetwork(model, HARDWARE), card, HARDWARE), images(1, (512, 1024))[0]
    rgb, bgr = image.permute(1, 2, 0).contiguous().numpy(), image.flip(0)
    their_mask = torch.no_grad()(lambda: theirs.test_step({"inputs": [bgr]})[0].pred_sem_seg.data[0].numpy())
    compare(f"predict, {head}, 512x1024", their_mask, lambda: predictor.predict(rgb), 1e-3)


def predict() -> None:
    for head in peer.HEADS:
        predict_with(head)


def step() -> None:
    theirs, model, _ = twins("ccnet")
    from mmengine.optim import OptimWrapper
    from mmengine.structures import PixelData
    from mmseg.structures import SegDataSample

    for module in (*theirs.modules(), *model.modules()):
        if isinstance(module, torch.nn.Dropout2d):
            module.p = 0  # so that the two losses can be compared
    batch, masks = images(2, (512, 512)), torch.randint(19, (2, 512, 512), dtype=torch.uint8)
    theirs.train().data_preprocessor.size = (512, 512)
    optimizer = OptimWrapper(torch.optim.SGD(theirs.parameters(), 0.01, momentum=0.9, weight_decay=5e-4))
    learner = Learner(
        model, segkit.load_config("cityscapes/ccnet_r50", ["train.batch_size=2"]), torch.ones(19), HARDWARE
    )

    def their_step() -> float:
        truths = [SegDataSample(gt_sem_seg=PixelData(data=mask[None].long())) for mask in masks]
        return theirs.train_step({"inputs": list(batch.flip(1)), "data_samples": truths}, optimizer)["loss"].item()

    channels_last = batch.permute(0, 2, 3, 1).contiguous()
    compare(
        "a training step, ccnet, 2 x 512x512", their_step, lambda: learner.step(1, channels_last, masks)["loss"], 1e-4
    )


def loss() -> None:
    peer.activate()
    from mmseg.models.losses import cross_entropy

    logits, masks = torch.randn(4, 150, 64, 64, requires_grad=True), torch.randint(150, (4, 512, 512))
    weights = torch.full(masks.shape, 1 / masks.numel())

    def with_backward(value: torch.Tensor) -> float:
        value.backward()
        return value.item()

    compare(
        "upsampling and loss, with backward, 4x150x512x512",
        lambda: with_backward(cross_entropy(F.interpolate(logits, (512, 512), mode="bilinear"), masks)),
        lambda: with_backward(upsampled_cross_entropy(logits, masks, weights)),
        1e-4,
    )


def confusion() -> None:
    peer.activate()
    from mmseg.evaluation import IoUMetric

    truth, guess = (F.interpolate(torch.rand(1, 1, n, n) * 19, (1024, 2048))[0, 0].long() for n in (32, 45))
    as_bytes = truth.byte().numpy(), guess.byte().numpy()
    compare(
        "counting a 1024x2048 frame",
        lambda: IoUMetric.intersect_and_union(guess, truth, 19, 255)[1].numpy(),
        lambda: ConfusionMatrix.of(*as_bytes, 19).union(),
        0,
        turns=10,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{processor()}\n| Work | mmsegmentation (s) | segkit (s) | Ratio | Its extra MB | segkit's |")
    for part in (predict, step, loss, confusion):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
