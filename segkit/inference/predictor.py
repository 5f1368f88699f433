"""A model with its classes and its test protocol. Validation, `evaluate` and `predict` all go through it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from segkit.core.errors import InputError
from segkit.core.interpolation import spans
from segkit.core.labels import IGNORE
from segkit.core.resize import Size, fit_inside
from segkit.core.schema import TestConfig
from segkit.core.spec import ModelSpec
from segkit.inference.attention_maps import attention_at
from segkit.inference.batching import in_batches
from segkit.inference.networks import Array, Network
from segkit.inference.objects.specks import remove_specks
from segkit.inference.opening import FittedSource, name_of, open_pages
from segkit.inference.rescaling import Rescale, choose_rescale, is_much_larger
from segkit.inference.tiling import Input, View, Windows, panels
from segkit.io.images import MAX_PIXELS, ImageLike, is_several_images
from segkit.io.sources import ArraySink, Sink, Source, rescaled, resized
from segkit.runtime.console import say
from segkit.runtime.threads import map_ahead
from segkit.views.attention import Attention
from segkit.views.notebook import Mask

ALWAYS_WHOLE = 1024 * 2048
"""An image of up to this many pixels is not cut into tiles, unless it is much larger than the training images."""
FEWEST_ROWS_A_BAND = 8

Page = TypeVar("Page", bound=Source)


class Predictor:
    """A model that is ready to predict, as `segkit.load` returns it.

    An image is a path, an open binary file, encoded bytes, a PIL image, an array [H,W,bands] or [H,W], or a tensor
    [bands,H,W]. For a model of 8-bit photos, floats run from 0 to 1. A GeoTIFF is read by window. A file of several
    pages gives its results with one more axis in front.

    Attributes:
        labels: The classes. `labels.names[i]` and `labels.colors[i]` belong to class index i.
        protocol: The `test` keys in force, such as `scales`, `flip` and `window`.
        spec: All that describes the model: its architecture, classes, input and test protocol.
    """

    def __init__(self, network: Network, spec: ModelSpec) -> None:
        spec.require_usable_threshold()
        self.network, self.spec = network, spec
        self.labels, self.protocol = spec.labels, applied_protocol(spec)
        self.min_area = 1  # smaller objects are removed from each mask that is made whole, so not by `run`
        self._said: set[str] = set()
        if spec.protocol.flip and spec.sided:
            say("This model tells classes by their side, so mirrored images are not averaged in.")

    def predict(self, image: "ImageLike | Iterable[ImageLike]") -> Any:
        """Segment one image, or several.

        Args:
            image: An image; or a list, any other iterable, or a batch with four dimensions.

        Returns:
            The class index of each pixel as a uint8 array [H,W], at the image's own size, with 255 for nodata. In a
            notebook it shows as a picture. Several images give a list of these.
        """
        is_several = is_several_images(image)
        images: Any = image if is_several else [image]
        opened = map_ahead(open_pages, images, threads=1) if is_several else map(open_pages, images)
        numbered = ((*page, number) for number, pages in enumerate(opened) for page in self._prepare(pages))
        pages_of = defaultdict(list)
        for sources, rescale, numbers in in_batches(self, numbered):
            for source, classes, number in zip(sources, self._classes(sources, rescale), numbers, strict=True):
                pages_of[number].append(self._as_mask(classes, source))
        masks = [_stacked(pages) for pages in pages_of.values()]
        return masks if is_several else masks[0]

    def predict_with_confidence(
        self, image: "ImageLike | Source", rescale: Rescale | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Segment an image, and tell how sure the model is. `rescale` is as for `run`.

        Returns:
            The class indices, and the probability of each pixel's class from 0 to 255. Both are uint8 [H,W].
        """
        masks, confidences = [], []
        for source, chosen in self._prepare(open_pages(image), rescale):
            confidences.append(np.empty(source.shape, np.uint8))
            (classes,) = self._classes([source], chosen, [ArraySink(confidences[-1])])
            masks.append(self._as_mask(classes, source))
        return _stacked(masks), _stacked(confidences)

    def probabilities(self, image: "ImageLike | Source", rescale: Rescale | None = None) -> np.ndarray:
        """The probability of every class at every pixel. `rescale` is as for `run`.

        Returns:
            A float32 array [K,H,W], with 0 for nodata. Unlike the other results, it grows with the number of classes.
        """
        results = []
        for source, chosen in self._prepare(open_pages(image), rescale):
            results.append(np.empty((len(self.labels), *source.shape), np.float32))
            for rows, columns, (scores,) in self._scores([source], chosen, as_probabilities=True):
                valid = source.read_valid(rows, columns)
                results[-1][:, rows, columns] = _where(valid, self.network.arrays.to_numpy(scores), 0)
        return _stacked(results)

    def attention(self, image: ImageLike, x: int, y: int) -> Attention:
        """Where the head looks from the pixel at column `x` and row `y`."""
        pages = open_pages(image)
        source, chosen = self._prepare(pages)[0]
        if len(pages) > 1:
            self._say_once(f"{name_of(source.stored)} is a stack. This is its first page.")
        return attention_at(self, source, chosen.factor, x, y)

    def choose_rescale(self, image: "ImageLike | Source") -> Rescale:
        """Choose the scale at which the model sees an image, such as once for all frames of a video.

        Returns:
            The `factor` by which the image is to be resized, and the `reason`, which is empty for a usual image.
        """
        return choose_rescale(self.network, self.spec, FittedSource.of(_middle(open_pages(image)), self.spec))

    def run(self, source: Source, mask: Sink, confidence: Sink | None = None, rescale: Rescale | None = None) -> None:
        """Segment pixels that are read by window, and write the results by window. Any size takes little memory.

        Args:
            source: Has `shape`, as (height, width), and `read_window(rows, columns)`, which takes two slices.
            mask: Has `write_window(rows, columns, values)`, and is given the class indices, with 255 for nodata.
            confidence: The same, for the probability of each pixel's class from 1 to 255, with 0 for nodata.
            rescale: What `choose_rescale` gave, for this image or one like it. By default it is chosen now.
        """
        fitted, chosen = self._prepare([source], rescale)[0]
        self._write([fitted], chosen, [mask], None if confidence is None else [confidence])

    def classes(self, image: "ImageLike | Source", rescale: Rescale | None = None) -> np.ndarray:
        """As `predict` for one image, but a plain array that keeps nothing for a notebook to show."""
        return _stacked(
            [self._classes([page], chosen)[0] for page, chosen in self._prepare(open_pages(image), rescale)]
        )

    def classes_of_batch(
        self, sources: Sequence[Source], rescale: Rescale, confidences: Sequence[Sink] | None = None
    ) -> list[np.ndarray]:
        """As `classes`, for images of one size, which the network sees together. `confidences` are as for `run`."""
        return self._classes([fitted for fitted, _ in self._prepare(sources, rescale)], rescale, confidences)

    def test_size(self, size: Size, scale: float = 1.0) -> Size:
        """The height and width at which the network sees an image of this size."""
        return fit_inside(size, self.protocol.fit, scale * self.spec.zoom)

    def is_too_large(self, test_size: Size) -> bool:
        """Whether an image that the network would see at this size is cut into tiles."""
        if math.prod(test_size) <= 2 * math.prod(self.protocol.tile):
            return False
        # Attention that learnt on one scene is lost in many at once, however few pixels they have.
        usual = None if self.protocol.fit else self.spec.image_size
        is_unusual = usual is not None and is_much_larger(test_size, self.test_size(usual))
        return is_unusual or math.prod(test_size) > ALWAYS_WHOLE

    def _prepare(self, pages: Sequence[Source], given: Rescale | None = None) -> list[tuple[FittedSource, Rescale]]:
        """Each page in the model's bands, with its scale. That is chosen once for all pages of one size."""
        sources = [FittedSource.of(page, self.spec) for page in pages]
        by_shape = defaultdict(list)
        for source in sources:
            self._say_once(source.conversion.note)
            by_shape[source.shape].append(source)
        if given:
            return [(source, given) for source in sources]
        chosen = {shape: choose_rescale(self.network, self.spec, _middle(alike)) for shape, alike in by_shape.items()}
        for rescale in chosen.values():
            self._say_once(rescale.reason, prefix=f"{name_of(pages[0])}: ")
        return [(source, chosen[source.shape]) for source in sources]

    def _say_once(self, note: str, prefix: str = "") -> None:
        if note and note not in self._said:
            self._said.add(note)
            say(prefix + note)

    def _as_mask(self, classes: np.ndarray, source: FittedSource) -> np.ndarray:
        return Mask.of(classes, source, self.labels, self.spec.bands)

    def _classes(
        self, sources: list[FittedSource], rescale: Rescale, confidences: Sequence[Sink] | None = None
    ) -> list[np.ndarray]:
        masks = [np.empty(source.shape, np.uint8) for source in sources]
        self._write(sources, rescale, [ArraySink(mask) for mask in masks], confidences)
        if self.min_area > 1:
            for mask in masks:
                remove_specks(mask, self.labels, self.min_area)
        return masks

    def _write(
        self, sources: list[FittedSource], rescale: Rescale, masks: Sequence[Sink], confidences: Sequence[Sink] | None
    ) -> None:
        needs_probabilities = confidences is not None or self.protocol.threshold is not None
        for rows, columns, of_each in self._scores(sources, rescale, needs_probabilities):
            for index, scores in enumerate(of_each):
                valid = sources[index].read_valid(rows, columns)
                classes, probability = self._decide(scores, with_probability=confidences is not None)
                if confidences is not None:
                    levels = np.rint(255 * probability).astype(np.uint8)
                    confidences[index].write_window(rows, columns, _where(valid, levels, 0))
                masks[index].write_window(rows, columns, _where(valid, classes, IGNORE))

    def _decide(self, scores: Array, with_probability: bool) -> tuple[np.ndarray, Any]:
        """Each pixel's class, and if that is wanted the probability of this class."""
        arrays = self.network.arrays
        positive, threshold = self.labels.positive, self.protocol.threshold
        if positive is None or threshold is None:
            probability = arrays.to_numpy(arrays.best_score(scores)) if with_probability else None
            return arrays.to_numpy(arrays.best_class(scores)), probability
        of_positive = arrays.to_numpy(scores[positive])
        is_positive = of_positive > threshold
        classes = np.where(is_positive, np.uint8(positive), np.uint8(1 - positive))
        return classes, np.where(is_positive, of_positive, 1 - of_positive)

    def _scores(
        self, sources: Sequence[Source], rescale: Rescale, as_probabilities: bool
    ) -> Iterator[tuple[slice, slice, list[Array]]]:
        """Windows of the result, with each image's scores [K,h,w]: the views' mean probabilities, or one's logits."""
        arrays, classes = self.network.arrays, len(self.labels)
        height, width = sources[0].shape
        channels = len(sources) * classes
        inputs = self._inputs([rescaled(source, rescale.factor) for source in sources], rescale.grid)
        mirrorings = (False, True) if self.protocol.flip else (False,)
        view = partial(View, self.network, size=(height, width), align_corners=self.spec.architecture.align_corners)
        for columns in panels(self.network, inputs, width, classes, len(inputs) * len(mirrorings)):
            views = [view(*one, panel=columns, mirrored=mirrored) for one in inputs for mirrored in mirrorings]
            rows_a_band = max(arrays.band_elements // (channels * (columns.stop - columns.start)), FEWEST_ROWS_A_BAND)
            for rows in spans(height, rows_a_band):
                if len(views) == 1 and not as_probabilities:
                    logits = views[0].logits(rows)
                    yield rows, columns, [logits[own] for own in spans(channels, classes)]
                else:
                    of_views = [view.logits(rows) for view in views]
                    yield rows, columns, [self._mean_softmax(of_views, own) for own in spans(channels, classes)]

    def _mean_softmax(self, of_views: list[Array], channels: slice) -> Array:
        first, *others = (self.network.arrays.softmax(logits[channels]) for logits in of_views)
        return sum(others, first) / len(of_views)

    def _inputs(self, sources: list[Source], grid: Size | None) -> list[Input]:
        """One for each of the protocol's scales."""
        shape = sources[0].shape
        inputs = []
        for scale in self.protocol.scales:
            down, across = self._windows_on_grid(shape, grid, scale) or self._windows(shape, scale)
            height, width = down.length, across.length
            if down.size * across.size > MAX_PIXELS:
                raise InputError(f"At scale {scale} the image would be {width:,} x {height:,}. Give lower --scales.")
            inputs.append(([resized(source, (height, width)) for source in sources], (down, across)))
        return inputs

    def _windows_on_grid(self, shape: Size, grid: Size | None, scale: float) -> tuple[Windows, Windows] | None:
        """One for each of the joined pictures, if the model would see such a picture whole."""
        if not grid or self.protocol.window:
            return None
        picture = shape[0] // grid[0], shape[1] // grid[1]
        if self.is_too_large(self.test_size(picture)):
            return None
        height, width = self.test_size(picture, scale)
        return Windows(grid[0] * height, height, height), Windows(grid[1] * width, width, width)

    def _windows(self, shape: Size, scale: float) -> tuple[Windows, Windows]:
        size = self.test_size(shape, scale)
        is_tiled = not self.protocol.window and self.is_too_large(self.test_size(shape))
        window = self.protocol.tile if is_tiled else self.protocol.window or size
        stride = window_stride(self.protocol)
        down, across = (Windows(size[axis], min(window[axis], size[axis]), stride[axis], is_tiled) for axis in (0, 1))
        return down, across


def applied_protocol(spec: ModelSpec) -> TestConfig:
    """The model's `test` keys, without those that cannot apply."""
    protocol = spec.protocol
    if spec.sided:
        protocol = protocol.model_copy(update={"flip": False})
    if isinstance(protocol.rescale, float):  # `fit` would undo it
        protocol = protocol.model_copy(update={"fit": None})
    return protocol


def window_stride(protocol: TestConfig) -> Size:
    """Between the protocol's windows, or if it has none, between the tiles of a large image."""
    (height, width), share = (protocol.window, 2 / 3) if protocol.window else (protocol.tile, 3 / 4)
    return protocol.stride or (round(height * share), round(width * share))


def _middle(pages: list[Page]) -> Page:
    """The ends of a stack are often empty or out of focus."""
    return pages[len(pages) // 2]


def _where(valid: np.ndarray | None, values: np.ndarray, nodata: int) -> np.ndarray:
    return values if valid is None else np.where(valid, values, values.dtype.type(nodata))


def _stacked(pages: list[np.ndarray]) -> Any:
    """One page is no stack, and pages of several sizes stay a list."""
    if len(pages) == 1:
        return pages[0]
    return np.stack(pages) if len({page.shape for page in pages}) == 1 else pages
