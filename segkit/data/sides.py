"""Classes that a flip would destroy, such as a left and a right lung. They are told by where they lie, not by name."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from segkit.config import Config, override
from segkit.core.labels import IGNORE, LabelSpace
from segkit.data.check import Findings
from segkit.data.survey import Survey
from segkit.runtime.console import say

MARGIN = 0.03
"""A difference in x, as a share of the width, that counts as being to one side."""
MIN_AGREEMENT = 0.9
"""The share of a class's images in which it must keep to one side."""
MIN_IMAGES = 8
"""By chance, a class keeps to one side in this many images less than once in a hundred times."""


def with_sides_checked(config: Config, findings: Findings) -> Config:
    """With `augment.sided` set, if a user's masks show it. The public datasets' recipes are as they were published."""
    if config.data.format not in ("custom", "python") or config.augment.sided is not None:
        return config
    if not (evidence := describe_sided_classes(list(findings.surveys.values()), findings.labels)):
        return config
    say(f"Images are not flipped, because {evidence} in nearly all of them. augment.sided=false flips them anyway.")
    return override(config, {"augment.sided": True})


def describe_sided_classes(surveys: Sequence[Survey], labels: LabelSpace) -> str | None:
    """What shows that the side is part of a label, or None."""
    x = np.hstack([_centroids(found) for found in surveys])
    min_images = max(min(MIN_IMAGES, x.shape[1]), 3)
    present = [index for index in range(len(labels)) if np.isfinite(x[index]).sum() >= min_images]
    names = labels.names
    for one, other in combinations(reversed(present), 2):  # the first class is mostly the background
        if side := _usual_side(x[one] - x[other], min_images, 2 * MARGIN):
            return f"'{names[one]}' lies to the {side} of '{names[other]}'"
    for index in present:
        if side := _usual_side(x[index] - 0.5, min_images, MARGIN):
            return f"'{names[index]}' lies on the {side}"
    return None


def _centroids(found: Survey) -> np.ndarray:
    """[256, images]: each class's mean x, or NaN where it is absent."""
    regions = found.regions
    x = np.full((IGNORE + 1, regions.sample.max(initial=-1) + 1), np.nan, np.float32)
    x[regions.label, regions.sample] = regions.x
    return x


def _usual_side(offsets: np.ndarray, min_images: int, margin: float) -> str | None:
    offsets = offsets[np.isfinite(offsets)]
    if len(offsets) < min_images:
        return None
    if np.mean(offsets < -margin) >= MIN_AGREEMENT:
        return "left"
    return "right" if np.mean(offsets > margin) >= MIN_AGREEMENT else None
