"""The peer of suite.py: smp's U-Net, trained for a given time as its users would train it. It uses none of segkit."""

import os
import random
import time
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from PIL import Image

ENCODER = "tu-resnet18.tv_in1k"
BATCH, CROP, IGNORE = 4, 256, 255
RATES = (4e-4, 3e-3)
"""Of the encoder, and of the rest."""


def read_split(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    masks = {path.stem: path for path in (folder / "masks").iterdir()}
    return [
        (np.array(Image.open(path).convert("RGB")), np.array(Image.open(masks[path.stem])))
        for path in sorted((folder / "images").iterdir())
    ]


class UNet:
    def __init__(self, classes: int, device: str, use_bf16: bool, seed: int, pretrained: bool = True) -> None:
        torch.manual_seed(seed)
        self.classes, self.device, self.seed = classes, device, seed
        self.autocast = torch.autocast(torch.device(device).type, torch.bfloat16, enabled=use_bf16)
        self.model = smp.Unet(ENCODER, encoder_weights=pretrained or None, classes=classes)
        self.model.to(device, memory_format=torch.channels_last)

    def logits(self, images: np.ndarray) -> torch.Tensor:
        """Of normalised images [B,H,W,3]."""
        with self.autocast:
            return self.model(torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)).float()

    def train(self, pairs: list[tuple[np.ndarray, np.ndarray]], seconds: float) -> int:
        """The rates decay with the time that has passed. Returns the number of steps."""
        augment = A.Compose(
            [
                A.RandomScale((-0.25, 0.5), p=1),
                A.RandomCrop(CROP, CROP, pad_if_needed=True, border_mode=cv2.BORDER_CONSTANT, fill_mask=IGNORE),
                A.HorizontalFlip(),
                A.RandomBrightnessContrast(),
                A.Normalize(),
            ],
            seed=self.seed,
        )
        rest = [*self.model.decoder.parameters(), *self.model.segmentation_head.parameters()]
        optimizer = torch.optim.AdamW([{"params": self.model.encoder.parameters()}, {"params": rest}], fused=True)
        dice = smp.losses.DiceLoss("multiclass", ignore_index=IGNORE)
        rng = random.Random(self.seed)
        started, steps = time.monotonic(), 0
        while (progress := (time.monotonic() - started) / seconds) < 1:
            for group, rate in zip(optimizer.param_groups, RATES, strict=True):
                group["lr"] = rate * (1 - progress) ** 0.9
            crops = [augment(image=image, mask=mask) for image, mask in rng.choices(pairs, k=BATCH)]
            logits = self.logits(np.stack([crop["image"] for crop in crops])).contiguous()
            masks = torch.from_numpy(np.stack([crop["mask"] for crop in crops])).long().to(self.device)
            optimizer.zero_grad()
            (F.cross_entropy(logits, masks, ignore_index=IGNORE) + dice(logits, masks)).backward()
            optimizer.step()
            steps += 1
        return steps

    @torch.no_grad()
    def iou_by_class(self, pairs: list[tuple[np.ndarray, np.ndarray]]) -> list[float | None]:
        self.model.eval()
        counts = np.zeros(self.classes**2, np.int64)
        for image, truth in pairs:
            height, width = truth.shape
            padded = np.pad(A.Normalize()(image=image)["image"], ((0, -height % 32), (0, -width % 32), (0, 0)))
            predicted = self.logits(padded[None])[0, :, :height, :width].argmax(0).cpu().numpy()
            labelled = truth != IGNORE
            counts += np.bincount(self.classes * truth[labelled].astype(int) + predicted[labelled], None, len(counts))
        confusion = counts.reshape(self.classes, self.classes)
        unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
        return [
            float(hits / union) if union else None for hits, union in zip(confusion.diagonal(), unions, strict=True)
        ]
