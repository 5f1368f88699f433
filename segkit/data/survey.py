"""What a split holds under one reading: its classes' pixels, its images' sizes, and what is wrong with its files."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from segkit.core.errors import InputError
from segkit.core.labels import IGNORE, UNKNOWN, LabelSpace
from segkit.core.value_stats import ValueStats
from segkit.data.facts import PIXELS, VALUE, X_SUM, ImageFacts, MaskFacts
from segkit.data.inspector import Inspector
from segkit.data.sample import Sample
from segkit.io.masks import decode

MAX_FILES_NAMED = 5
MAX_STRAYS_NAMED = 100


class Problem(BaseModel):
    kind: str
    file: str | None = None
    message: str
    stops_training: bool = True


class Regions(NamedTuple):
    """One entry for each class in each mask."""

    sample: np.ndarray
    """Its number in the split."""
    label: np.ndarray
    pixels: np.ndarray
    x: np.ndarray
    """The mean, as a share of the width."""


@dataclass(frozen=True)
class Survey:
    problems: list[Problem]
    images: dict[str, ImageFacts]
    """Of those that can be read. This, `sizes`, `contents` and `values` are by `Sample.key`."""
    regions: Regions
    ground_resolution: float | None = None
    """In metres a pixel: the median, if most images are georeferenced."""
    keeps_resolution: bool = False
    """Most samples are windows of scenes, or georeferenced. Their size says nothing of their scale."""

    @cached_property
    def sizes(self) -> dict[str, tuple[int, int]]:
        return {key: image.size for key, image in self.images.items()}

    @cached_property
    def contents(self) -> dict[str, str]:
        """A hash of each image's pixels."""
        return {key: image.content for key, image in self.images.items()}

    @cached_property
    def values(self) -> dict[str, ValueStats]:
        return {key: image.values for key, image in self.images.items()}

    @cached_property
    def pixels(self) -> np.ndarray:
        """The count of each class, and at IGNORE of ignored pixels."""
        return np.bincount(self.regions.label, self.regions.pixels, 256).astype(np.int64)

    def typical_size(self) -> tuple[int, int]:
        return sorted(self.sizes.values(), key=lambda size: size[0] * size[1])[len(self.sizes) // 2]


class _Counted(NamedTuple):
    number: int
    mask: MaskFacts
    classes: list[int]
    """One for each row of the mask's table."""


def survey(samples: Sequence[Sample], labels: LabelSpace, inspector: Inspector) -> Survey:
    problems: list[Problem] = []
    images, masks = {}, {}
    for number, facts in enumerate(zip(samples, inspector.images(samples), inspector.masks(samples), strict=True)):
        sample, image, mask = facts
        problems += file_problems(sample, image, mask)
        if isinstance(image, ImageFacts):
            images[sample.key] = image
        if isinstance(mask, MaskFacts):
            masks[number] = mask

    # Most masks' classes are counted from their cached tables. Those with strays to settle must be read again.
    counted, unsettled = [], []
    strays: dict[int, list[tuple[Sample, int]]] = defaultdict(list)
    for number, mask in masks.items():
        decoding = samples[number].decoding
        raw = decoding.for_table(decode(mask.table[:, VALUE], decoding.encoding)).tolist()
        classes = list(map((decoding.own_labels or labels).class_of, raw))
        if UNKNOWN in classes and not decoding.strays:
            for value, index, pixels in zip(raw, classes, mask.table[:, PIXELS].tolist(), strict=True):
                if index == UNKNOWN and (value in strays or len(strays) < MAX_STRAYS_NAMED):
                    strays[value].append((samples[number], pixels))
        elif UNKNOWN in classes or not mask.is_complete():
            unsettled.append(number)
            continue
        counted.append(_with_nodata(_Counted(number, mask, classes)))
    reread = inspector.classes([samples[number] for number in unsettled], labels)
    for number, settled in zip(unsettled, reread, strict=True):
        if isinstance(settled, InputError):
            problems.append(Problem(kind="stray value", file=str(samples[number].mask), message=str(settled)))
        else:
            counted.append(_Counted(number, settled, settled.table[:, VALUE].tolist()))
    for value, places in strays.items():
        problems += _stray_problems(value, places, labels)
    problems = list({problem.message: problem for problem in problems}.values())  # the parts of a file share its faults
    return Survey(problems, images, _regions(counted), *_scale_of(samples))


def _scale_of(samples: Sequence[Sample]) -> tuple[float | None, bool]:
    """The survey's `ground_resolution` and `keeps_resolution`."""
    resolutions = [sample.ground_resolution for sample in samples if sample.ground_resolution]
    at_own_scale = sum(bool(sample.window or sample.is_georeferenced) for sample in samples)
    median = statistics.median_low(resolutions) if 2 * len(resolutions) > len(samples) else None
    return median, 2 * at_own_scale > len(samples)


def _with_nodata(entry: _Counted) -> _Counted:
    """With one more row, for the pixels that are ignored as nodata."""
    mask = entry.mask
    if not (mask.is_complete() and (pixels := mask.nodata_pixels())):
        return entry
    row = np.zeros((1, mask.table.shape[1]), np.int64)
    row[0, PIXELS] = pixels
    return _Counted(entry.number, mask._replace(table=np.vstack([mask.table, row])), [*entry.classes, IGNORE])


def file_problems(sample: Sample, image: ImageFacts | InputError, mask: MaskFacts | InputError) -> list[Problem]:
    if isinstance(image, ImageFacts) and isinstance(mask, MaskFacts):
        try:
            sample.require_same_size(image.size, mask.size)
        except InputError as error:
            return [Problem(kind="size mismatch", file=str(sample.mask), message=str(error))]
        return []
    try:
        sample.require_files()
    except InputError as error:
        present = sample.image if sample.image.exists() else sample.mask
        return [Problem(kind="missing partner", file=str(present), message=str(error))]
    if sample.has_unequal_pages:
        return [Problem(kind="page mismatch", file=str(sample.mask), message=str(mask))]
    return [
        Problem(kind="unreadable file", file=str(path), message=str(result))
        for path, result in ((sample.image, image), (sample.mask, mask))
        if path and isinstance(result, InputError)
    ]


def _regions(counted: list[_Counted]) -> Regions:
    """Several values of one mask may be one class."""
    rows = [len(entry.classes) for entry in counted]
    table = np.concatenate([np.zeros((0, 5), np.int64), *(entry.mask.table for entry in counted)])
    classes = np.array([index for entry in counted for index in entry.classes], np.int64)
    numbers = np.array([entry.number for entry in counted], np.int64).repeat(rows)
    widths = np.repeat([entry.mask.size[1] for entry in counted], rows)
    x_sums = (table[:, X_SUM] + table[:, PIXELS] / 2) / widths  # a pixel's centre is at x + 1/2
    is_known = classes != UNKNOWN
    # One key for each pair of a sample and a class.
    keys, region_index = np.unique((256 * numbers + classes)[is_known], return_inverse=True)
    pixels, x = (np.bincount(region_index, column[is_known], len(keys)) for column in (table[:, PIXELS], x_sums))
    return Regions(keys // 256, keys % 256, pixels.astype(np.int64), x / pixels)


def _stray_problems(value: int, places: list[tuple[Sample, int]], labels: LabelSpace) -> Iterator[Problem]:
    by_mask: Counter[Path | None] = Counter()
    for sample, pixels in places:
        by_mask[sample.mask] += pixels
    more = f" It is in {len(by_mask):,} masks." if len(by_mask) > MAX_FILES_NAMED else ""
    for mask, pixels in list(by_mask.items())[:MAX_FILES_NAMED]:
        yield Problem(kind="stray value", file=str(mask), message=labels.describe_stray(mask, value, pixels) + more)
