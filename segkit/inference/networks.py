"""What a Predictor runs: uint8 images [B,H,W,3] to float32 logits [B,K,h,w], at the network's own stride."""

import numpy as np
import torch
from torch import Tensor

from segkit.models import Segmenter
from segkit.models.acceleration import accelerate
from segkit.models.folding import for_inference
from segkit.runtime.device import PRECISIONS, Hardware


def as_input(images: Tensor, device: torch.device) -> Tensor:
    """uint8 [B,H,W,3] as the model's [B,3,H,W] floats. Bytes are what travels, and they arrive channels-last."""
    return images.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


class TorchNetwork:
    def __init__(self, model: Segmenter, hardware: Hardware) -> None:
        self.model, self.hardware = (
            accelerate(hardware.place(for_inference(model, PRECISIONS[hardware.precision]))),
            hardware,
        )

    def __call__(self, images: np.ndarray) -> Tensor:
        with self.hardware.autocast():
            return self.model.outputs(as_input(torch.from_numpy(images), self.hardware.device))["main"].float()


def best_class(scores: Tensor) -> Tensor:
    """`argmax(0)` as uint8. On a CPU torch's own is not vectorised, and these passes are. Overwrites `scores`."""
    if not scores.is_cpu:
        return scores.argmax(0).byte()
    countdown = torch.arange(len(scores), 0, -1, dtype=scores.dtype)[:, None, None]
    return (len(scores) - scores.eq_(scores.amax(0)).mul_(countdown).amax(0)).byte()
