"""Jobs with a whole model. Each prepares one side, and returns its work."""

import subprocess
import sys
import tempfile
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import peer
import torch
from contest import Side, Work
from inputs import Size, Twins, frame, patches
from PIL import Image

import segkit
from segkit.data.cache import SampleCache, budget_for
from segkit.data.dataset import open_dataset
from segkit.data.loading import Stream
from segkit.export import export_onnx
from segkit.models.weights import load_weights
from segkit.training.losses import Loss
from segkit.training.objectives import Supervised
from segkit.training.step import Learner


def _options(side: Side) -> dict[str, str]:
    return {"device": str(side.hardware.device), "precision": side.hardware.precision}


def predict(twins: Twins, size: Size, side: Side, onnx: Path | None = None) -> Work:
    """From an array to its mask, with no resizing."""
    rgb = frame(size)
    if not side.is_peer:
        predictor = segkit.load(onnx, fit=None) if onnx else segkit.load(twins.weights, fit=None, **_options(side))
        return lambda: predictor.predict(rgb)
    model = twins.theirs(side.hardware.device, side.tuned)
    bgr = torch.from_numpy(rgb).permute(2, 0, 1).flip(0).contiguous()

    def work() -> np.ndarray:
        with torch.no_grad(), side.hardware.autocast():
            mask = model.test_step({"inputs": [bgr]})[0].pred_sem_seg.data[0]
        return mask.byte().cpu().numpy()

    return work


def write_int8(twins: Twins, data: Path) -> Path:
    export_onnx(twins.weights, target := twins.weights.with_suffix(".onnx"), int8=True, data=data)
    return target


def command_line(twins: Twins, size: Size, side: Side) -> Work:
    """A new process, from a PNG file to a PNG mask."""
    folder = Path(tempfile.mkdtemp(dir=twins.scratch))
    Image.fromarray(frame(size)).save(image := folder / "frame.png")
    if side.is_peer:
        layout = "channels_last" if side.tuned else "contiguous_format"
        command = [peer.__file__, twins.checkpoint, image, *_options(side).values(), layout]
    else:
        options = (f"--{key}={value}" for key, value in _options(side).items())
        command = ["-m", "segkit", "predict", twins.weights, image, "--masks-only", *options, "--out"]

    def work() -> np.ndarray:
        out = tempfile.mkdtemp(dir=folder)
        subprocess.run([sys.executable, *command, out], check=True, capture_output=True)
        return np.array(Image.open(next(Path(out).rglob("*.png"))))

    return work


def evaluate(twins: Twins, data: Path, size: Size, side: Side) -> Work:
    """From a weights file and PNG files to the pixel accuracy, among the other scores."""
    if not side.is_peer:
        return lambda: segkit.evaluate(twins.weights, data=data, fit=size, **_options(side))["pixel_accuracy"]
    from mmengine.evaluator import Evaluator
    from mmengine.runner import Runner

    loading = twins.settings().test_dataloader
    loading.dataset.data_root, loading.dataset.pipeline[1].scale = str(data), size[::-1]
    loading.persistent_workers = False

    def work() -> float:
        model, loader = twins.theirs(side.hardware.device, side.tuned), Runner.build_dataloader(loading)
        evaluator = Evaluator(twins.settings().test_evaluator)
        evaluator.dataset_meta = loader.dataset.metainfo
        with torch.no_grad(), side.hardware.autocast():
            for batch in loader:
                evaluator.process(model.test_step(batch), batch)
        return evaluator.evaluate(len(loader.dataset))["aAcc"] / 100

    return work


def _steps(twins: Twins, batch: int, crop: Size, side: Side, *keys: str) -> Any:
    """A function from a batch to its loss. The optimiser is made in the first call, so that its memory counts."""
    model = twins.theirs(side.hardware.device, side.tuned).train() if side.is_peer else load_weights(twins.weights)[0]
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout2d):
            module.p = 0  # so that the losses can be compared
    if side.is_peer:
        model.data_preprocessor.size = crop
        sgd = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
        wrapper = peer.wrap(sgd, side.hardware)
        return lambda batch: peer.train_step(model, batch, wrapper, side.hardware)
    config = segkit.load_config("cityscapes/ccnet_r50", [f"train.batch_size={batch}", *keys])
    objective = Supervised(Loss(config, torch.ones(twins.classes), side.hardware.device))
    learner, numbers = cache(lambda: Learner(model, objective, config, side.hardware)), count(1)
    return lambda batch: learner().step(next(numbers), batch)["loss"]


def step(twins: Twins, size: Size, side: Side) -> Work:
    from mmengine.structures import PixelData
    from mmseg.structures import SegDataSample

    images = torch.from_numpy(np.stack([frame(size, seed) for seed in (0, 1)]))
    masks = torch.from_numpy(np.stack([patches(size, twins.classes, seed) for seed in (0, 1)]))
    learn = _steps(twins, 2, size, side)
    if not side.is_peer:
        return lambda: learn({"images": images, "masks": masks})
    bgr = list(images.permute(0, 3, 1, 2).flip(1).contiguous())
    truths = [PixelData(data=mask[None].long()) for mask in masks]
    return lambda: learn({"inputs": bgr, "data_samples": [SegDataSample(gt_sem_seg=t.clone()) for t in truths]})


def our_stream(data: Path, batch: int, crop: Size) -> Stream:
    config = segkit.load_config(
        "cityscapes/ccnet_r50", {"data.root": data, "train": {"batch_size": batch, "crop": crop}}
    )
    dataset = open_dataset(config.data)
    samples = SampleCache(
        dataset.samples("train"), dataset.survey("train").sizes, dataset.labels, budget_for(config.data)
    )
    return Stream(samples, config)


def their_loading(data: Path, size: Size, crop: Size) -> Any:
    loading = peer.config("ccnet").train_dataloader
    loading.dataset.data_root = str(data)
    loading.dataset.pipeline[2].scale, loading.dataset.pipeline[3].crop_size = size[::-1], crop
    return loading


def train_from_files(twins: Twins, data: Path, size: Size, batch: int, steps: int, compiled: bool, side: Side) -> Work:
    """Decoding, augmentation, transfer and learning. Both sides get as many loader processes."""
    from mmengine.runner import Runner

    crop, device = (size[0] // 2, size[1] // 2), side.hardware.device
    workers, learn = 12 if device.type == "cuda" else 1, _steps(twins, batch, crop, side, f"train.compile={compiled}")
    if side.is_peer:
        loading = their_loading(data, size, crop)
        loading.update(
            batch_size=batch, num_workers=workers, pin_memory=device.type == "cuda", persistent_workers=False
        )
        batches = iter(Runner.build_dataloader(loading, seed=0))
    else:
        batches = our_stream(data, batch, crop).batches(range(1, 10**6), workers, device)
    return lambda: [learn(one) for one in islice(batches, steps)][-1]
