"""What both sides are given: generated frames, and one set of weights in each side's format."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import peer
import torch
from PIL import Image

from segkit.core.standard_labels import STANDARD_LABELS
from segkit.models.published.mmseg import convert_checkpoint
from segkit.models.weights import save_weights

Size = tuple[int, int]
EXPERIMENTS = {19: "4xb2-80k_cityscapes-512x1024", 150: "4xb4-160k_ade20k-512x512"}


def frame(size: Size, seed: int = 0) -> np.ndarray:
    """Smooth colours under faint noise."""
    rng = np.random.default_rng(seed)
    colors = cv2.resize(rng.integers(0, 250, (24, 32, 3), np.uint8), size[::-1])
    return colors + rng.integers(0, 4, colors.shape, np.uint8)


def patches(size: Size, classes: int, seed: int = 0) -> np.ndarray:
    coarse = np.random.default_rng(seed).integers(0, classes, (15 + seed % 7, 29), np.uint8)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_NEAREST)


@cache
def cityscapes_like(scratch: Path, size: Size, count: int) -> Path:
    """PNG frames in Cityscapes' layout, with the training ids that mmsegmentation wants beside the label ids."""
    root = scratch / f"cityscapes-{size[0]}-{count}"
    for split in ("train", "val"):
        for folder in ("leftImg8bit", "gtFine"):
            (root / folder / split / "city").mkdir(parents=True)
        for index in range(count):
            name, seed = f"{split}/city/city_0_{index}", index + count * (split == "val")
            classes = patches(size, 19, seed)
            Image.fromarray(frame(size, seed)).save(root / f"leftImg8bit/{name}_leftImg8bit.png", compress_level=1)
            Image.fromarray(classes).save(root / f"gtFine/{name}_gtFine_labelTrainIds.png")
            label_ids = STANDARD_LABELS["cityscapes"].decode(classes)
            Image.fromarray(label_ids).save(root / f"gtFine/{name}_gtFine_labelIds.png")
    return root


class Twins(NamedTuple):
    """mmsegmentation's ResNet-50 model, and what `segkit convert` makes of its checkpoint."""

    scratch: Path
    head: str
    classes: int = 19

    def settings(self) -> Any:
        return peer.config(self.head, EXPERIMENTS[self.classes])

    @property
    def checkpoint(self) -> Path:
        return self.scratch / f"{self.head}-{self.classes}.pth"

    @property
    def weights(self) -> Path:
        return self.checkpoint.with_suffix(".safetensors")

    def write(self) -> "Twins":
        if not self.weights.exists():
            settings = self.settings()
            save_weights(self.weights, *convert_checkpoint(peer.save(peer.build(settings), settings, self.checkpoint)))
        return self

    def theirs(self, device: torch.device, channels_last: bool = False) -> Any:
        model = peer.new_model(self.settings())
        model.load_state_dict(torch.load(self.checkpoint, weights_only=False)["state_dict"])  # written just now
        # After a convolution whose weights are channels-last, the feature maps are too.
        return model.to(device, memory_format=torch.channels_last if channels_last else torch.preserve_format).eval()
