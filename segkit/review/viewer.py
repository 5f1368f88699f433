"""A sample as the model sees it: at the model's own scale, with its probabilities and its encoder's features."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.resize import Size, fit_inside, resize_image, resize_mask
from segkit.data.sample import Sample
from segkit.inference.networks.torch import TorchNetwork
from segkit.inference.opening import FittedSource
from segkit.inference.predictor import Predictor
from segkit.inference.rescaling import Rescale
from segkit.io.sources import WHOLE, ArraySource
from segkit.models import Segmenter
from segkit.models.running import as_input

STRIDE = 8
"""Pixels along each side of a cell of the feature map."""
MAPS = 3
"""How many of the encoder's maps are read, from the deepest."""
MAX_CHANNELS = 256
"""A wider map is projected down to this many."""


@dataclass(frozen=True)
class Seen:
    """An image and its classes, resized to the model's scale. A large photo costs no more than it does the model."""

    sample: Sample
    source: ArraySource
    classes: np.ndarray
    """All IGNORE for an image without a mask."""

    @property
    def grid(self) -> Size:
        """The size of its feature map."""
        height, width = self.classes.shape
        return math.ceil(height / STRIDE), math.ceil(width / STRIDE)


class Viewer:
    def __init__(self, predictor: Predictor, labels: LabelSpace) -> None:
        """`labels` read the dataset's masks as the model's classes."""
        self.predictor = predictor
        self.labels = labels
        spec = predictor.spec
        unscaled = {
            "zoom": 1.0,
            "protocol": spec.protocol.model_copy(update={"fit": None}),
            "image_size": spec.image_size and predictor.test_size(spec.image_size),
        }
        self._at_own_scale = Predictor(predictor.network, spec.model_copy(update=unscaled))
        self._projections: dict[int, Tensor] = {}

    def see(self, sample: Sample) -> Seen:
        source, classes = sample.read_source(self.labels)
        factor = self.predictor.choose_rescale(source).factor
        size = self.predictor.test_size(fit_inside(source.shape, None, factor))
        classes = resize_mask(classes, size)
        valid = None if source.valid is None else resize_mask(source.valid, size)
        if valid is not None:
            classes[~valid] = IGNORE
        return Seen(sample, ArraySource(_resized(source, size), valid, name=sample.key), classes)

    def probabilities(self, seen: Seen) -> np.ndarray:
        """[K,H,W], with 0 for nodata."""
        return self._at_own_scale.probabilities(seen.source, Rescale())

    @torch.no_grad()
    def features(self, seen: Seen) -> Tensor:
        """[D,rows,columns] over `seen.grid`, on the CPU. An image that the model sees in windows is cut likewise."""
        pixels = FittedSource.of(seen.source, self.predictor.spec).read_window(WHOLE, WHOLE)
        size = seen.classes.shape
        protocol = self._at_own_scale.protocol
        window = protocol.window or (protocol.tile if self._at_own_scale.is_too_large(size) else size)
        down, across = (_pieces(cells, math.ceil(side / STRIDE)) for cells, side in zip(seen.grid, window, strict=True))
        pieces = []
        for (top, bottom), (left, right) in product(down, across):
            piece = pixels[STRIDE * top : STRIDE * bottom, STRIDE * left : STRIDE * right]
            maps = [self._narrowed(one) for one in self._maps(piece)]
            maps = [F.interpolate(one, (bottom - top, right - left), mode="bilinear") for one in maps]
            pieces.append(torch.cat(maps, 1)[0])
        rows = [torch.cat(pieces[start : start + len(across)], 2) for start in range(0, len(pieces), len(across))]
        return torch.cat(rows, 1)

    def _maps(self, pixels: np.ndarray) -> list[Tensor]:
        """Each [1,C,h,w]. Of an ONNX file or a user's own module, only the logits can be read."""
        network, images = self.predictor.network, np.stack([pixels])
        if not (isinstance(network, TorchNetwork) and isinstance(network.model, Segmenter)):
            return [torch.tensor(network.arrays.to_numpy(network(images)))]
        hardware, encoder = network.hardware, network.model.encoder_adapter
        with hardware.selected(), hardware.autocast():
            maps = network.model.features(as_input(hardware.upload(torch.from_numpy(images))))
        shares = [side / encoder.padded_side(side) if encoder.needs_padding else 1 for side in pixels.shape[:2]]
        return [
            one[..., : math.ceil(shares[0] * one.shape[2]), : math.ceil(shares[1] * one.shape[3])].float().cpu()
            for one in maps[-MAPS:]
        ]

    def _narrowed(self, features: Tensor) -> Tensor:
        """A random projection keeps distances nearly as they are (Johnson and Lindenstrauss)."""
        channels = features.shape[1]
        if channels <= MAX_CHANNELS:
            return features
        if channels not in self._projections:
            generator = torch.Generator().manual_seed(0)
            self._projections[channels] = torch.linalg.qr(torch.randn(channels, MAX_CHANNELS, generator=generator)).Q
        return torch.einsum("bchw,cd->bdhw", features, self._projections[channels])


def _resized(source: ArraySource, size: Size) -> np.ndarray:
    """The stored pixels, in their own type. OpenCV interpolates only some types, and would smear nodata."""
    pixels = source.pixels
    if pixels.dtype in (np.uint8, np.uint16, np.int16, np.float32) and source.valid is None:
        return resize_image(pixels, size)
    return resize_mask(pixels, size)


def _pieces(length: int, longest: int) -> list[tuple[int, int]]:
    """The starts and ends of as few equal pieces as it takes."""
    count = math.ceil(length / longest)
    return list(pairwise(number * length // count for number in range(count + 1)))
