"""A torch model as a Network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from segkit.models.running import Model, as_input, can_be_replayed, copy_for_inference
from segkit.runtime.cuda_graphs import Inputs, Replayer
from segkit.runtime.device import Hardware


class TorchArrays:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Within a CPU's cache, but on a GPU large enough to be worth a launch.
        self.band_elements = 1 << 20 if device.type == "cpu" else 1 << 25
        self.columns_a_block = 128 if device.type == "cpu" else 2048

    def from_numpy(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).float().to(self.device)

    def to_numpy(self, values: Tensor) -> np.ndarray:
        return values.cpu().numpy()

    def matmul(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def softmax(self, logits: Tensor) -> Tensor:
        return logits.softmax(0)

    def best_score(self, scores: Tensor) -> Tensor:
        return scores.amax(0)

    def best_class(self, scores: Tensor) -> Tensor:
        """On a CPU, `argmax` along a first axis is not vectorised, and these passes are."""
        if not scores.is_cpu:
            return scores.argmax(0).byte()
        countdown = torch.arange(len(scores), 0, -1, dtype=scores.dtype)[:, None, None]
        is_best = scores.eq_(scores.amax(0))
        return (len(scores) - is_best.mul_(countdown).amax(0)).byte()


class TorchNetwork:
    def __init__(self, model: Model, hardware: Hardware) -> None:
        self.model = copy_for_inference(model, hardware)
        self.hardware = hardware
        self.device = str(hardware.device)
        self.precision = hardware.precision
        self.arrays = TorchArrays(hardware.device)
        self._replayer = Replayer(enabled=can_be_replayed(self.model))

    def __call__(self, images: np.ndarray) -> Tensor:
        with self.hardware.selected():
            return self._replayer.run(self._logits, {"images": self._upload(images)})

    @torch.no_grad()
    def attends(self, image: np.ndarray, y: int, x: int, size: tuple[int, int]) -> dict[str, np.ndarray]:
        """The head's attention from pixel (y, x) of the image as it was at `size`."""
        with self.hardware.selected(), self.hardware.autocast():
            maps = self.model.attends(as_input(self._upload(np.stack([image]))), y, x, size)
        return {name: weights.float().cpu().numpy() for name, weights in maps.items()}

    def _upload(self, images: np.ndarray) -> Tensor:
        return self.hardware.upload(torch.from_numpy(images))

    @torch.no_grad()
    def _logits(self, inputs: Inputs) -> Tensor:
        with self.hardware.autocast():
            return self.model.outputs(as_input(inputs["images"]))["main"].float().contiguous()
