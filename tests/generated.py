"""Datasets, models and processes for the tests. No file comes from outside."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from segkit.config import parse_config
from segkit.core.labels import LabelSpace
from segkit.io.card import Card
from segkit.models import Segmenter
from segkit.models.weights import save_weights

HEADS = ["fcn", "ccnet", "danet", "nonlocal", "se", "cbam", "sca"]
TINY = [
    *("model.encoder=test_resnet", "model.pretrained=false", "model.width=16"),
    *("train.steps=4", "train.batch_size=2", "train.crop=32", "loss.dice=0"),
]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def blocks(rng, values, size=(40, 56), side=8):
    """A mask of square patches."""
    coarse = rng.choice(values, (-(-size[0] // side), -(-size[1] // side)))
    return coarse.repeat(side, 0).repeat(side, 1)[: size[0], : size[1]].astype(np.uint8)


def photo(mask, rng):
    """An image whose colours tell the mask's values."""
    colors = np.random.default_rng(0).integers(20, 236, (256, 3))
    return (colors[mask] + rng.integers(-15, 16, (*mask.shape, 3))).astype(np.uint8)


def write_camvid(root, train=6, val=7):
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        for index in range(count):
            mask = blocks(rng, [*range(12), 11, 11][: 11 + 3 * (index % 2)])
            save(root / split / f"{split}{index}.png", photo(mask, rng))
            save(root / f"{split}annot" / f"{split}{index}.png", mask)
    return root


def write_cityscapes(root, count=3):
    rng = np.random.default_rng(1)
    for split in ("train", "val", "test"):
        for index in range(count):
            city = ("aachen", "bonn")[index % 2]
            name = f"{split}/{city}/{city}_000000_{index:06}"
            mask = blocks(rng, [0, 1] if split == "test" else [v for v in range(34) if v != 31], (64, 128))
            # 0 stands for a crowd, which has no instance id.
            number = blocks(rng, range(4), mask.shape, side=20).astype(np.uint16)
            instances = np.where((mask >= 24) & (number > 0), mask.astype(np.uint16) * 1000 + number - 1, mask)
            save(root / f"leftImg8bit/{name}_leftImg8bit.png", photo(mask, rng))
            save(root / f"gtFine/{name}_gtFine_labelIds.png", mask)
            save(root / f"gtFine/{name}_gtFine_instanceIds.png", instances.astype(np.uint16))
            save(root / f"gtFine/{name}_gtFine_color.png", photo(mask, rng))
    return root


def write_ade20k(root):
    rng = np.random.default_rng(2)
    for split in ("training", "validation"):
        for index, size in enumerate([(45, 61), (70, 33)]):
            mask = blocks(rng, [0, 1, 2, 77, 150], size)
            save(root / f"ADEChallengeData2016/images/{split}/ADE_{split}_{index}.jpg", photo(mask, rng))
            save(root / f"ADEChallengeData2016/annotations/{split}/ADE_{split}_{index}.png", mask)
    return root


def write_voc(root):
    rng, folder = np.random.default_rng(3), root / "VOCdevkit/VOC2012"
    for index in range(5):
        mask = blocks(rng, [0, 1, 20, 255])
        save(folder / f"JPEGImages/2007_{index}.jpg", photo(mask, rng))
        if index < 4:
            save(folder / f"SegmentationClass/2007_{index}.png", with_palette(mask))
    (folder / "ImageSets/Segmentation").mkdir(parents=True)
    (folder / "ImageSets/Segmentation/train.txt").write_text("2007_0\n2007_1\n")
    (folder / "ImageSets/Segmentation/val.txt").write_text("2007_2\n2007_3\n")
    return root


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).astype(np.uint8).tobytes())
    return image


@torch.no_grad()
def enliven(module):
    """Set the scales that start at zero, or a test would never see what they scale."""
    for parameter in module.parameters():
        if not parameter.any():
            parameter.uniform_(0.2, 0.6)
    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_mean.normal_(std=0.1)
            norm.running_var.uniform_(0.5, 1.5)
    return module


def live_model(head="ccnet", classes=5, test=None, **options):
    """A small model with random, live weights whose masks hold several classes, and its card."""
    options = {"encoder": "test_resnet", "head": head, "width": 16, **options}
    card = Card.of(
        parse_config({"model": options, "test": test or {}}, "test"), LabelSpace.of(list("abcdefgh"[:classes]))
    )
    model = enliven(Segmenter(card.spec.architecture, classes))
    images = torch.nn.functional.interpolate(torch.rand(4, 3, 8, 8), (128, 128), mode="bilinear")
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "classifier" in name:
                parameter.normal_(std=0.3 * (parameter.ndim > 1))
        for _ in range(20):
            model(images)  # fits the BatchNorm statistics
    return model.eval(), card


def with_labels(card, labels):
    return replace(card, spec=card.spec.model_copy(update={"labels": labels}))


def live_weights(path, *arguments, **options):
    save_weights(path, *live_model(*arguments, **options))
    return path


def smooth_image(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 16 + 2, width // 16 + 2, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.BILINEAR))


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def start(*arguments, processes=1, launcher=(), **options):
    """segkit in a process group of its own, on one thread."""
    if processes > 1:
        launcher = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    command = [sys.executable, *(["-m", "torch.distributed.run", *launcher] if launcher else []), "-m", "segkit"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" + "0" * (sys.platform == "darwin")}
    return subprocess.Popen(
        [*command, *map(str, arguments), "--device=cpu", "--precision=fp32"],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        env=environment,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    out, messages = process.communicate(timeout=200)
    assert process.returncode == status, messages
    return messages if status else out


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.0005)
