"""Georeferenced images. They are read and written by window, so their size is limited only by the disk."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.resize import Size, fit_inside
from segkit.inference.jobs import Job
from segkit.inference.opening import FittedSource
from segkit.inference.pictures import mask_as
from segkit.inference.predictor import Predictor
from segkit.io.geotiff import GeoTiff, GeoTiffSink, Grid
from segkit.io.results import DESCRIPTION
from segkit.io.sources import WHOLE, Sink, shrunk
from segkit.runtime.console import progress
from segkit.views.drawing import overlay

OVERLAY_SIDE = 4096
"""A scene's overlay is for a first look. To see details, lay the mask over the scene in a GIS."""
MEGA = 10**6


def predict_scenes(jobs: list[Job], predictor: Predictor) -> None:
    """Write each job's pending files, and bring its states up to date."""
    pixels_done = 0

    def count(pixels: int) -> None:
        nonlocal pixels_done
        if megapixels := (pixels_done + pixels) // MEGA - pixels_done // MEGA:
            advance(count=megapixels)
        pixels_done += pixels

    with progress("Predicting", sum(job.extent or 0 for job in jobs) // MEGA, "megapixels") as advance:
        for job in jobs:
            with job.failing_alone(), GeoTiff(job.image) as scene:
                _predict_scene(job, scene, predictor, count)


def _predict_scene(job: Job, scene: GeoTiff, predictor: Predictor, count: Callable[[int], None]) -> None:
    labels, outputs = predictor.labels, job.pending()
    overlay_output = outputs.pop("overlays", None)
    job.rescale = predictor.choose_rescale(scene)
    small_mask = _SmallMask(scene.shape)
    with job.writing_aside(outputs.values(), labels) as asides, ExitStack() as stack:
        sinks = {kind: stack.enter_context(_open_sink(kind, path, scene.grid, labels)) for kind, path in asides.items()}
        confidence = sinks.pop("confidence", None)
        predictor.run(scene, _MaskSinks(sinks, small_mask, labels, count), confidence, job.rescale)
    if overlay_output:
        whole = _Picture(FittedSource.of(scene, predictor.spec))
        picture = shrunk(whole, small_mask.values.shape).read_window(WHOLE, WHOLE)
        drawn = overlay(picture, small_mask.values, labels, predictor.spec.bands.stretch())
        job.states[overlay_output] = overlay_output.write(drawn, labels)


def _open_sink(kind: str, path: Path, grid: Grid, labels: LabelSpace) -> GeoTiffSink:
    tags = {"TIFFTAG_IMAGEDESCRIPTION": DESCRIPTION}
    if kind == "confidence":
        return GeoTiffSink(path, grid, nodata=0, tags=tags)
    [nodata] = mask_as(kind, np.array([IGNORE], np.uint8), labels)
    if nodata.ndim:  # a nodata value holds for each band apart, and would cut holes in pure red
        return GeoTiffSink(path, grid, nodata=None, bands=3, tags=tags)
    colors = labels.colors if kind == "masks" else ()
    return GeoTiffSink(path, grid, colors=colors, nodata=int(nodata), dtype=nodata.dtype.name, tags=tags)


class _SmallMask:
    """A Sink that keeps the class under the centre of each of the overlay's pixels."""

    def __init__(self, size: Size) -> None:
        small = fit_inside(size, None, min(OVERLAY_SIDE / max(size), 1))
        self.values = np.empty(small, np.uint8)
        self._size = size
        self._centres = [(2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(size, small, strict=True)]

    def write_window(self, rows: slice, columns: slice, values: np.ndarray) -> None:
        (down, kept_rows), (across, kept_columns) = self._within(rows, 0), self._within(columns, 1)
        self.values[down, across] = values[kept_rows].take(kept_columns, axis=1)

    def _within(self, span: slice, axis: int) -> tuple[slice, np.ndarray]:
        """The overlay's pixels whose centres lie in the span, and where in it they lie."""
        start, stop, _ = span.indices(self._size[axis])
        inside = slice(*np.searchsorted(self._centres[axis], [start, stop]))
        return inside, self._centres[axis][inside] - start


@dataclass(frozen=True)
class _MaskSinks:
    """A Sink that hands each window of the mask on, to every kind of picture that is made from it."""

    by_kind: dict[str, GeoTiffSink]
    small_mask: Sink
    labels: LabelSpace
    count: Callable[[int], None]

    def write_window(self, rows: slice, columns: slice, values: np.ndarray) -> None:
        for kind, sink in self.by_kind.items():
            pixels = np.atleast_3d(mask_as(kind, values, self.labels))
            sink.write_window(rows, columns, np.moveaxis(pixels, 2, 0))
        self.small_mask.write_window(rows, columns, values)
        self.count(values.size)


@dataclass(frozen=True)
class _Picture:
    """A Source of 8-bit RGB, with the model's stretch."""

    source: FittedSource

    @property
    def shape(self) -> Size:
        return self.source.shape

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        return self.source.conversion.bands.picture(self.source.read_window(rows, columns))
