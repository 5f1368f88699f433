"""The name of a draft's image, such as `IMG_7.draft-3fa9c1e27b40d8.jpg`.

A name is all that every annotation tool hands back untouched. So it carries two hashes: one tells the dataset's image
from others of the same name, and the other tells whether the draft has been changed.
"""

import re
from typing import NamedTuple, Self

import numpy as np

from segkit.core.counting import class_areas
from segkit.core.labels import IGNORE, LabelSpace
from segkit.data.custom.folder import name_of
from segkit.data.custom.formats.annotations import IGNORED_NAME
from segkit.data.facts import ImageFacts, hash_pixels
from segkit.data.sample import Sample
from segkit.io.files import digest

MARK = ".draft-"
IMAGE_DIGITS, CLASS_DIGITS = 6, 8
LONGEST_STEM = 50
_NAME = re.compile(rf"([^/\\]*){re.escape(MARK)}([0-9a-f]{{{IMAGE_DIGITS}}})([0-9a-f]{{{CLASS_DIGITS}}})[^/\\]*$")


class DraftName(NamedTuple):
    stem: str
    image_hash: str
    classes_hash: str

    @classmethod
    def of(cls, sample: Sample, image: ImageFacts, classes: np.ndarray, labels: LabelSpace) -> Self:
        return cls(plain_stem(sample.id), image.content[:IMAGE_DIGITS], _hash_classes(classes, labels))

    @classmethod
    def parse(cls, path: str) -> Self | None:
        found = _NAME.search(path) if MARK in path else None
        return cls(*found.groups()) if found else None

    def __str__(self) -> str:
        return f"{self.stem}{MARK}{self.image_hash}{self.classes_hash}"

    def is_of(self, image: ImageFacts) -> bool:
        return image.content.startswith(self.image_hash)

    def is_unchanged_in(self, classes: np.ndarray, labels: LabelSpace) -> bool:
        return _hash_classes(classes, labels) == self.classes_hash


def plain_stem(sample_id: str) -> str:
    """Without the characters that tools replace on upload."""
    return re.sub(r"[^\w-]+", "_", name_of(sample_id))[-LONGEST_STEM:]


def _hash_classes(classes: np.ndarray, labels: LabelSpace) -> str:
    """By the classes' names, so that it outlasts a new class or a new order."""
    names = dict(enumerate(labels.names)) | {IGNORE: IGNORED_NAME}
    drawn = [index for index in np.flatnonzero(class_areas(classes)).tolist() if index != labels.background]
    of_each = [f"{names[index]} {hash_pixels(np.packbits(classes == index))}" for index in drawn]
    return digest(sorted(of_each))[:CLASS_DIGITS]
