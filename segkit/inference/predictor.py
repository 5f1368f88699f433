"""A model with its classes and its test protocol. Validation, `evaluate` and `predict` all go through it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from segkit.core.errors import InputError
from segkit.core.interpolation import spans
from segkit.core.resize import Size, fit_inside
from segkit.core.spec import ModelSpec
from segkit.inference.attention_maps import attention_at
from segkit.inference.networks import Array, Network
from segkit.inference.tiling import View, Windows
from segkit.io.images import MAX_PIXELS, ImageLike, is_several_images, read_image
from segkit.io.sources import WHOLE, ArraySink, Sink, Source, open_source, resized
from segkit.runtime.console import say
from segkit.runtime.threads import map_ahead
from segkit.views.attention import Attention
from segkit.views.notebook import Mask

ALWAYS_WHOLE = 1024 * 2048
"""An image of up to this many pixels, or up to twice `test.tile`, is not cut into tiles."""
FEWEST_ROWS_A_BAND = 8


class Predictor:
    """A model that is ready to predict, as `segkit.load` returns it.

    An image is a path, an open binary file, encoded bytes, a PIL image, an RGB or grey array [H,W,3] or [H,W], or a
    tensor [3,H,W]. Floats run from 0 to 1.

    Attributes:
        labels: The classes. `labels.names[i]` and `labels.colors[i]` belong to class index i.
        protocol: The `test` keys in force, such as `scales`, `flip` and `window`.
        spec: All that describes the model: its architecture, classes, input and test protocol.
    """

    def __init__(self, network: Network, spec: ModelSpec) -> None:
        self.network, self.spec = network, spec
        self.labels, self.protocol = spec.labels, spec.protocol
        if self.protocol.flip and spec.sided:
            say("This model tells classes by their side, so mirrored images are not averaged in.")
            self.protocol = self.protocol.model_copy(update={"flip": False})

    def predict(self, image: "ImageLike | Iterable[ImageLike]") -> Any:
        """Segment one image, or several.

        Args:
            image: An image; or a list, any other iterable, or a batch with four dimensions.

        Returns:
            The class index of each pixel as a uint8 array [H,W], at the image's own size. In a notebook it shows as
            a picture. Several images give a list of these.
        """
        is_several = is_several_images(image)
        images: Any = image if is_several else [image]
        sources = map_ahead(open_source, images, threads=1) if is_several else map(open_source, images)
        masks = [Mask.of(self.classes(source), source, self.labels) for source in sources]
        return masks if is_several else masks[0]

    def predict_with_confidence(self, image: ImageLike) -> tuple[np.ndarray, np.ndarray]:
        """Segment an image, and tell how sure the model is.

        Returns:
            The class indices, and the probability of each pixel's class from 0 to 255. Both are uint8 [H,W].
        """
        source = open_source(image)
        mask, confidence = np.empty((2, *source.shape), np.uint8)
        self.run(source, ArraySink(mask), confidence=ArraySink(confidence))
        return Mask.of(mask, source, self.labels), confidence

    def probabilities(self, image: ImageLike) -> np.ndarray:
        """The probability of every class at every pixel.

        Returns:
            A float32 array [K,H,W]. Unlike the other results, it grows with the number of classes.
        """
        source = open_source(image)
        result = np.empty((len(self.labels), *source.shape), np.float32)
        for rows, scores in self._scores(source, as_probabilities=True):
            result[:, rows] = self.network.arrays.to_numpy(scores)
        return result

    def attention(self, image: ImageLike, x: int, y: int) -> Attention:
        """Where the head looks from the pixel at column `x` and row `y`."""
        return attention_at(self, read_image(image), x, y)

    def run(self, source: Source, mask: Sink, confidence: Sink | None = None) -> None:
        """Segment pixels that are read by window, and write the results by window, from the top down.

        Args:
            source: Has `shape`, as (height, width), and `read_window(rows, columns)`, which takes two slices.
            mask: Has `write_window(rows, columns, values)`, and is given the class indices.
            confidence: The same, for the probability of each pixel's class from 0 to 255.
        """
        arrays = self.network.arrays
        for rows, scores in self._scores(source, as_probabilities=confidence is not None):
            if confidence is not None:
                probability = arrays.to_numpy(arrays.best_score(scores))
                confidence.write_window(rows, WHOLE, np.rint(255 * probability).astype(np.uint8))
            mask.write_window(rows, WHOLE, arrays.to_numpy(arrays.best_class(scores)))

    def classes(self, image: "ImageLike | Source") -> np.ndarray:
        """As `predict` for one image, but a plain array that keeps nothing for a notebook to show."""
        source = open_source(image)
        mask = np.empty(source.shape, np.uint8)
        self.run(source, ArraySink(mask))
        return mask

    def test_size(self, size: Size, scale: float = 1.0) -> Size:
        """The height and width at which the network sees an image of this size."""
        return fit_inside(size, self.protocol.fit, scale * self.spec.zoom)

    def is_too_large(self, test_size: Size) -> bool:
        """Whether an image that the network would see at this size is cut into tiles."""
        return math.prod(test_size) > max(ALWAYS_WHOLE, 2 * math.prod(self.protocol.tile))

    def _scores(self, source: Source, as_probabilities: bool) -> Iterator[tuple[slice, Array]]:
        """Bands of rows, each with its scores [K,rows,W]: the mean of the views' probabilities, or one's logits."""
        views = list(self._views(source))
        arrays = self.network.arrays
        height, width = source.shape
        rows_a_band = max(arrays.band_elements // (len(self.labels) * width), FEWEST_ROWS_A_BAND)
        for rows in spans(height, rows_a_band):
            if len(views) == 1 and not as_probabilities:
                yield rows, views[0].logits(rows)
            else:
                first, *others = (arrays.softmax(view.logits(rows)) for view in views)
                yield rows, sum(others, first) / len(views)

    def _views(self, source: Source) -> Iterator[View]:
        size, align_corners = source.shape, self.spec.architecture.align_corners
        for scale in self.protocol.scales:
            height, width = self.test_size(size, scale)
            if (height, width) != size and height * width > 4 * MAX_PIXELS:
                raise InputError(f"At scale {scale} the image would be {width:,} x {height:,}. Give lower --scales.")
            scaled = resized(source, (height, width))
            windows = self._windows((height, width), self.test_size(size))
            for mirrored in (False, True) if self.protocol.flip else (False,):
                yield View(self.network, scaled, windows, size=size, mirrored=mirrored, align_corners=align_corners)

    def _windows(self, size: Size, size_at_scale_1: Size) -> tuple[Windows, Windows]:
        is_tiled = not self.protocol.window and self.is_too_large(size_at_scale_1)
        window = self.protocol.tile if is_tiled else self.protocol.window or size
        stride = self.protocol.stride or [round(side * (3 / 4 if is_tiled else 2 / 3)) for side in window]
        down, across = (Windows(size[axis], min(window[axis], size[axis]), stride[axis], is_tiled) for axis in (0, 1))
        return down, across
