"""The scale at which a model should see an image."""

import math
from dataclasses import dataclass

import numpy as np

from segkit.core.errors import InputError
from segkit.core.resize import Size, fit_inside, resize_image
from segkit.core.spec import ModelSpec
from segkit.inference.networks import Network
from segkit.inference.opening import FittedSource, name_of
from segkit.io.sources import Source, rescaled, spread_windows

MUCH_LARGER = 1.75
"""An image with sides of this many times the training images' is no longer of the usual size."""
SAME_RESOLUTION = 1.1
MOST_ENLARGING = 8
LARGEST_PHOTO = 250_000_000


@dataclass(frozen=True)
class Rescale:
    factor: float = 1.0
    """The image is resized by this, and then treated like a training image."""
    reason: str = ""
    """For the user. It is empty where there was nothing to choose."""


def choose_rescale(network: Network, spec: ModelSpec, source: FittedSource) -> Rescale:
    asked = spec.protocol.rescale
    if asked not in ("auto", "fit"):
        return Rescale(float(asked))
    if spec.protocol.fit:  # the model's own protocol brings every image to one size
        return Rescale()
    usual_size = spec.image_size or fit_inside(spec.protocol.window or spec.protocol.tile, None, 1 / spec.zoom)
    to_fit = math.sqrt(math.prod(usual_size) / math.prod(source.shape))
    if asked == "fit":
        return Rescale(to_fit)
    if spec.ground_resolution and source.ground_resolution:
        return _by_ground_resolution(source, source.ground_resolution, spec.ground_resolution)
    if to_fit > 1 / MUCH_LARGER or not spec.image_size:
        return Rescale()
    more_ground = Rescale(1, "Taken as more ground at the training images' scale. --rescale fit would shrink it.")
    same_scene = Rescale(to_fit, f"Taken as a like scene in more pixels, and shrunk {1 / to_fit:.3g} times.")
    if math.prod(source.shape) > LARGEST_PHOTO:
        return more_ground
    return max(
        more_ground, same_scene, key=lambda one: _evidence(network, spec, rescaled(source, one.factor), usual_size)
    )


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


def _evidence(network: Network, spec: ModelSpec, source: Source, size: Size) -> float:
    sure = mass = np.zeros(len(spec.labels))
    for window in spread_windows(source.shape, size, 2):
        pixels = source.read_window(*window)
        pixels = resize_image(pixels, fit_inside(pixels.shape[:2], None, spec.zoom))
        odds = network.arrays.to_numpy(network.arrays.softmax(network(np.stack([pixels]))[0]))
        sure, mass = sure + (odds**2).mean((1, 2)), mass + odds.mean((1, 2))
    return float(np.mean(sure / (mass + 1e-6)))
