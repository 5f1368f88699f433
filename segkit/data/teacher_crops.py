"""The crops that a teacher labels. Like the labelled ones, each is a function of the seed and its position."""

import numpy as np

from segkit.config import Config, override
from segkit.core.labels import IGNORE
from segkit.data.cache import SampleCache
from segkit.data.strong_view import random_patch, strong_view
from segkit.data.transforms import ThreadAugmentation

_PLAIN = {"photometric": False, "extra": {}, "aimed_share": 0, "max_class_share": 1}
"""Scaled, cropped and mirrored, and with no mask to choose the place by."""
_ORDER_STREAM, _CROP_STREAM = 3, 4
"""These keep the random numbers apart from those of the labelled crops and of the model."""


class TeacherCrops:
    def __init__(self, samples: SampleCache, config: Config) -> None:
        self.samples, self.config = samples, config
        self.per_thread = ThreadAugmentation(override(config, {"augment": _PLAIN}), samples.bands)

    def at(self, position: int) -> dict[str, np.ndarray]:
        """The "plain" view, the "strong" one, where both are "padding", and the "patch" for CutMix."""
        image, _ = self.samples.at(position, len(self.samples), (self.config.seed, _ORDER_STREAM))
        rng = np.random.default_rng([self.config.seed, _CROP_STREAM, position])
        plain, mask = self.per_thread.augmentation(image, np.zeros(image.shape[:2], np.uint8), rng)
        strong = strong_view(plain, self.samples.bands, rng) if self.config.augment.photometric else plain
        return {"plain": plain, "strong": strong, "padding": mask == IGNORE, "patch": random_patch(mask.shape, rng)}
