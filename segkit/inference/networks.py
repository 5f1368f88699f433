"""What a Predictor runs: uint8 images [B,H,W,3] to float32 logits [B,K,h,w], at the network's own stride."""

import numpy as np
import torch
from torch import Tensor

from segkit.models import Segmenter
from segkit.models.folding import for_inference
from segkit.models.resnet import fuse_bottlenecks
from segkit.ops.convolution import PLAIN_CONVOLUTIONS
from segkit.ops.hardware import PRECISIONS, Hardware


def as_input(images: Tensor, device: torch.device) -> Tensor:
    """uint8 [B,H,W,3] as the model's [B,3,H,W] floats. Bytes are what travels, and they arrive channels-last."""
    return images.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


class TorchNetwork:
    def __init__(self, model: Segmenter, hardware: Hardware) -> None:
        self.model, self.hardware = for_inference(model).to(hardware.device).to_channels_last(), hardware
        fuse_bottlenecks(self.model.encoder)
        classifiers = self.model.classifiers().values()
        for layer in self.model.modules():  # or autocast would convert these weights for every image
            if type(layer) in PLAIN_CONVOLUTIONS and layer not in classifiers:
                layer.to(PRECISIONS[hardware.precision])

    def __call__(self, images: np.ndarray) -> Tensor:
        with self.hardware.autocast():
            return self.model.outputs(as_input(torch.from_numpy(images), self.hardware.device))["main"].float()
