"""The scale at which a model should see an image.

An image much larger than the training images is either a like scene in more pixels, or more ground at the same scale.
A model's confidence does not tell which: it is surest of a blur that it takes for background. Its consistency does.
"""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np

from segkit.core.errors import InputError
from segkit.core.resize import Size, fit_inside, resize_image, shrink_image
from segkit.core.spec import ModelSpec
from segkit.inference.networks import Network
from segkit.inference.opening import FittedSource, name_of
from segkit.inference.seams import find_grid
from segkit.inference.tiling import View, Windows
from segkit.io.sources import WHOLE, ArraySource, Source, rescaled, spread_windows

MUCH_LARGER = 1.75
"""An image with a side of this many times the training images' is no longer of the usual size."""
SAME_RESOLUTION = 1.1
MOST_ENLARGING = 8
LARGEST_PHOTO = 250_000_000
"""No camera gives more pixels, so a larger image is not read through to test whether it is one scene."""

# For a model that does not record the size of its training images.
LARGEST_USUAL = 1024 * 2048
CLEAR_LEAD = 0.05

SAMPLES = 4
SECOND_SCALE = 0.75
"""Within what training varies the scale by, so a model at its own scale is hardly moved."""
SPECK = 0.002
"""A class with this share of the samples counts half, as a few pixels agree or differ by chance."""
LITTLE_DETAIL = 0.25
ODDS_AT_FOUR_TIMES = (1.75, 1.06)
"""For shrinking an image with little detail, and any other. They fall to 1 as the two scales come together."""


@dataclass(frozen=True)
class Rescale:
    factor: float = 1.0
    """The image is resized by this, and then treated like a training image."""
    reason: str = ""
    """For the user. It is empty where there was nothing to choose."""
    grid: Size | None = None
    """Of an image that joins several pictures, their rows and columns. The model sees each alone."""


def choose_rescale(network: Network, spec: ModelSpec, source: FittedSource) -> Rescale:
    asked = spec.protocol.rescale
    if isinstance(asked, float):
        return Rescale(asked)
    if spec.protocol.fit:  # the model's own protocol brings every image to one size
        return Rescale()
    if asked == "fit":
        return Rescale(_factor_to(math.prod(spec.image_size or _window_size(spec)), source))
    if spec.ground_resolution and source.ground_resolution:
        return _by_ground_resolution(source, source.ground_resolution, spec.ground_resolution)
    if spec.image_size:
        return _by_image_size(network, spec, source, spec.image_size)
    if math.prod(source.shape) * spec.zoom**2 <= 2 * LARGEST_USUAL:
        return Rescale()
    guesses = (LARGEST_USUAL / spec.zoom**2, math.prod(_window_size(spec)))
    return _by_consistency(network, spec, source, [_factor_to(pixels, source) for pixels in guesses], CLEAR_LEAD)


def is_much_larger(size: Size, usual: Size) -> bool:
    """Long side to long side, so that turning an image changes nothing."""
    return max(max(size) / max(usual), min(size) / min(usual)) >= MUCH_LARGER


def _by_ground_resolution(source: FittedSource, given: float, learnt: float) -> Rescale:
    factor = given / learnt
    if 1 / SAME_RESOLUTION <= factor <= SAME_RESOLUTION:
        return Rescale()
    if factor > MOST_ENLARGING:
        raise InputError(
            f"{name_of(source.stored)} has {given:.3g} m a pixel, too coarse for a model trained at {learnt:.3g} m. "
            "Give a finer image, or --rescale 1 to use it as it is."
        )
    return Rescale(factor, f"Resampled from {given:.3g} m a pixel to the model's {learnt:.3g} m.")


def _by_image_size(network: Network, spec: ModelSpec, source: FittedSource, usual: Size) -> Rescale:
    if not is_much_larger(source.shape, usual):
        return Rescale()
    if grid := find_grid(source, usual):
        reason = f"Taken as {grid[1]} x {grid[0]} joined pictures, and each segmented alone. --rescale overrides this."
        return Rescale(1, reason, grid)
    return _by_consistency(network, spec, source, [_factor_to(math.prod(usual), source)], lead=0)


def _by_consistency(network: Network, spec: ModelSpec, source: Source, factors: list[float], lead: float) -> Rescale:
    """The image stays as it is, unless one of the factors does better by more than `lead`."""
    factors = [factor for factor in factors if factor < 1]
    if factors and math.prod(source.shape) <= LARGEST_PHOTO:
        samples = _samples(source, spec)
        scores = {}
        for factor in factors:
            shrunk_samples = _samples(rescaled(source, factor), spec)
            scores[factor] = consistency(network, spec, shrunk_samples) * _odds_of_shrinking(samples, factor)
        best = max(scores, key=scores.__getitem__)
        if scores[best] > consistency(network, spec, samples) + lead:
            reason = f"Taken as a like scene in more pixels, and shrunk {1 / best:.1f} times. --rescale 1 would not."
            return Rescale(best, reason)
    return Rescale(1, "Taken as more ground at the model's own scale, and not shrunk. --rescale fit would shrink it.")


def _odds_of_shrinking(samples: list[np.ndarray], factor: float) -> float:
    """A model can be consistent, and wrong, on a magnified part of an object. So shrinking is favoured a little, and
    much where it loses next to no detail: such an image has more pixels, but shows no more."""
    if not samples or samples[0].shape[1] < 2:
        return 1
    slopes = np.diff(np.concatenate(samples)[::4].astype(np.float32), axis=1)
    spectra = np.fft.rfft(slopes * np.hanning(slopes.shape[1])[:, None], axis=1)
    power = (np.abs(spectra) ** 2).sum((0, 2))
    # The slopes of a sharp image have about the same power at every frequency.
    is_magnified = power[int(factor * len(power)) :].mean() < LITTLE_DETAIL * power.mean()
    much, a_little = ODDS_AT_FOUR_TIMES
    return (much if is_magnified else a_little) ** min(math.log(1 / factor, 4), 1)


def consistency(network: Network, spec: ModelSpec, samples: list[np.ndarray]) -> float:
    """The mean Dice between two looks at samples of an image, one of them smaller and mirrored.

    Each class counts alike, and one that is not found counts 0. What finding only background would score is taken off.
    """
    classes = len(spec.labels)
    shared, found = np.zeros((2, classes))
    for sample in samples:
        seen = resize_image(sample, fit_inside(sample.shape[:2], None, spec.zoom))
        smaller = shrink_image(seen, fit_inside(seen.shape[:2], None, SECOND_SCALE))
        compared_size = fit_inside(seen.shape[:2], None, 1 / 4)
        first = _classes_of(network, spec, seen, compared_size, mirrored=False)
        second = _classes_of(network, spec, smaller, compared_size, mirrored=not spec.sided)
        shared += np.bincount(first[first == second], minlength=classes)
        found += np.bincount(np.append(first, second), minlength=classes)
    dice = 2 * shared / (found + SPECK * found.sum() / 2 + 1)
    return max(float(dice.sum()) - 1, 0) / classes


def _classes_of(network: Network, spec: ModelSpec, pixels: np.ndarray, size: Size, mirrored: bool) -> np.ndarray:
    down, across = (Windows(side, side, side) for side in pixels.shape[:2])
    corners = spec.architecture.align_corners
    view = View(
        network, [ArraySource(pixels)], (down, across), size=size, panel=WHOLE, mirrored=mirrored, align_corners=corners
    )
    return network.arrays.to_numpy(network.arrays.best_class(view.logits(slice(0, size[0]))))


def _samples(source: Source, spec: ModelSpec) -> list[np.ndarray]:
    """Windows from all over the source, but none that is blank, as nodata is."""
    windows = spread_windows(source.shape, _window_size(spec), 2 * SAMPLES)
    candidates = (source.read_window(*window) for window in windows)
    return list(islice((pixels for pixels in candidates if (pixels != pixels[0, 0]).any()), SAMPLES))


def _window_size(spec: ModelSpec) -> Size:
    """How much of a large image the network sees at once."""
    return fit_inside(spec.protocol.window or spec.protocol.tile, None, 1 / spec.zoom)


def _factor_to(pixels: float, source: Source) -> float:
    return math.sqrt(pixels / math.prod(source.shape))
