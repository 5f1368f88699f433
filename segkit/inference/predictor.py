"""A model with its classes and its test protocol. Validation, `evaluate` and `predict` all go through it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from segkit.config import override
from segkit.core.errors import InputError
from segkit.core.resize import fit_inside
from segkit.inference.attention_maps import Attention, attention_at
from segkit.inference.locate import ModelName, locate_model
from segkit.inference.networks import TorchNetwork, best_class
from segkit.inference.view import View, Windows
from segkit.io.card import Card
from segkit.io.images import MAX_PIXELS, ImageLike, read_image
from segkit.models.weights import load_weights
from segkit.ops.upsampling import row_bands
from segkit.runtime.console import say
from segkit.runtime.device import Hardware

ALWAYS_WHOLE = 1024 * 2048
"""An image of up to this many pixels, or up to twice `test.tile`, is not cut into tiles."""


class Predictor:
    def __init__(self, network: Callable[[np.ndarray], Tensor], card: Card, hardware: Hardware) -> None:
        self.network, self.card, self.hardware = network, card, hardware
        self.labels, self.protocol = card.labels, card.config.test
        if self.protocol.flip and card.config.augment.sided:
            say("This model tells classes by their side, so mirrored images are not averaged in.")
            self.protocol = self.protocol.model_copy(update={"flip": False})

    def predict(self, image: ImageLike) -> np.ndarray:
        """A path, PIL image or RGB array to uint8 class indices, [H,W], at the image's own size."""
        pixels = read_image(image)
        mask = np.empty(pixels.shape[:2], np.uint8)
        for band, scores in self._scores(pixels, as_probabilities=False):
            mask[band] = best_class(scores).cpu().numpy()
        return mask

    def predict_with_confidence(self, image: ImageLike) -> tuple[np.ndarray, np.ndarray]:
        """The classes, and the probability of each pixel's class in 255ths."""
        pixels = read_image(image)
        mask, confidence = np.empty((2, *pixels.shape[:2]), np.uint8)
        for band, scores in self._scores(pixels, as_probabilities=True):
            confidence[band] = scores.amax(0).mul(255).round().byte().cpu().numpy()
            mask[band] = best_class(scores).cpu().numpy()
        return mask, confidence

    def probabilities(self, image: ImageLike) -> np.ndarray:
        """float32 [K,H,W]. Unlike the other results, this grows with the number of classes."""
        pixels = read_image(image)
        result = np.empty((len(self.labels), *pixels.shape[:2]), np.float32)
        for band, scores in self._scores(pixels, as_probabilities=True):
            result[:, band] = scores.cpu().numpy()
        return result

    def attention(self, image: ImageLike, x: int, y: int) -> Attention:
        """Where the head looks from the pixel at column x and row y."""
        return attention_at(self, read_image(image), x, y)

    def test_size(self, size: tuple[int, int], scale: float = 1.0) -> tuple[int, int]:
        """The size at which the network sees an image."""
        return fit_inside(size, self.protocol.fit, scale * self.card.config.data.zoom)

    def is_too_large(self, test_size: tuple[int, int]) -> bool:
        return math.prod(test_size) > max(ALWAYS_WHOLE, 2 * math.prod(self.protocol.tile))

    @torch.no_grad()
    def _scores(self, pixels: np.ndarray, as_probabilities: bool) -> Iterator[tuple[slice, Tensor]]:
        views = list(self._views(pixels))
        for band in row_bands(pixels.shape[0], len(self.labels) * pixels.shape[1], self.hardware.device):
            if len(views) == 1 and not as_probabilities:
                yield band, views[0].logits(band)
            else:
                first, *others = (view.logits(band).softmax(0) for view in views)
                yield band, sum(others, first).div_(len(views))

    def _views(self, pixels: np.ndarray) -> Iterator[View]:
        size = pixels.shape[:2]
        for scale in self.protocol.scales:
            height, width = self.test_size(size, scale)
            if height * width > 4 * MAX_PIXELS:
                raise InputError(f"At scale {scale} the image would be {width:,} x {height:,}. Give lower --scales.")
            scaled = pixels if (height, width) == size else cv2.resize(pixels, (width, height))
            windows = self._windows((height, width), self.test_size(size))
            for mirrored in (False, True)[: 1 + self.protocol.flip]:
                align_corners = self.card.config.model.align_corners
                yield View(self.network, scaled, windows, size=size, mirrored=mirrored, align_corners=align_corners)

    def _windows(self, size: tuple[int, int], size_at_scale_1: tuple[int, int]) -> tuple[Windows, Windows]:
        window, stride, tile = self.protocol.window, self.protocol.stride, self.protocol.tile
        tiled = not window and self.is_too_large(size_at_scale_1)
        window = tile if tiled else window or size
        steps = stride or [round(side * (3 / 4 if tiled else 2 / 3)) for side in window]
        down, across = (Windows(size[axis], min(window[axis], size[axis]), steps[axis], tiled) for axis in (0, 1))
        return down, across


def load(model: ModelName, *, device: str = "auto", precision: str = "auto", **protocol: Any) -> Predictor:
    """A run folder, weights file, ONNX file or `zoo/` name, ready to predict.

    `protocol` replaces keys of the model's `test` section: `scales`, `flip`, `window`, `stride`, `fit` and `tile`.
    """
    hardware, path = Hardware.choose(device, precision), locate_model(model)
    network: Callable[[np.ndarray], Tensor]
    if path.suffix.lower() == ".onnx":
        from segkit.inference.onnx_network import OnnxNetwork

        if device not in ("auto", "cpu") or precision not in ("auto", "fp32"):
            raise InputError(f"{path} runs on the CPU, in the precision of its export. Drop --device and --precision.")
        network = onnx = OnnxNetwork(path)
        card, hardware = onnx.card, Hardware.choose("cpu", "fp32")
    else:
        segmenter, card = load_weights(path)
        network = TorchNetwork(segmenter, hardware)
    if "window" in protocol:  # the stored stride belongs to the stored window
        protocol.setdefault("stride", None)
    return Predictor(network, replace(card, config=override(card.config, {"test": protocol})), hardware)
