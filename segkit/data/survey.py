"""What a split holds under one reading: its classes' pixels, its images' sizes, and what is wrong with its files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from segkit.data.facts import PIXELS, VALUE, X_SUM, ImageFacts, MaskFacts
from segkit.data.inspector import Inspector
from segkit.data.sample import Sample
from segkit.errors import InputError
from segkit.labels import UNKNOWN, LabelSpace
from segkit.masks import decode

FILES_NAMED = 5
STRAYS_NAMED = 100


class Problem(BaseModel):
    kind: str
    file: str | None = None
    message: str
    stops_training: bool = True


@dataclass
class Survey:
    problems: list[Problem] = field(default_factory=list)
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)
    """A hash of the pixels. Both are by the image's path."""
    pixels: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))
    """The count of each class, and at IGNORE of ignored pixels."""
    centres: dict[str, dict[int, float]] = field(default_factory=dict)
    """For each image's path, the mean x of each class in it, as a share of the width."""

    def typical_size(self) -> tuple[int, int]:
        return sorted(self.sizes.values(), key=lambda size: size[0] * size[1])[len(self.sizes) // 2]


def survey(samples: Sequence[Sample], labels: LabelSpace, inspector: Inspector) -> Survey:
    found, readable = Survey(), []
    for sample, image, mask in zip(samples, inspector.images(samples), inspector.masks(samples), strict=True):
        found.problems += file_problems(sample, image, mask)
        if isinstance(image, ImageFacts):
            found.sizes[str(sample.image)], found.contents[str(sample.image)] = image.size, image.content
        if isinstance(mask, MaskFacts):
            readable.append((sample, mask))

    strays: dict[int, list[tuple[Sample, int]]] = defaultdict(list)
    unsettled = []
    for sample, mask in readable:
        decoding = sample.decoding
        raw = decoding.for_table(decode(mask.table[:, VALUE], decoding.encoding)).tolist()
        classes = list(map((decoding.own_labels or labels).class_of, raw))
        if UNKNOWN in classes and not decoding.strays:
            for value, index, pixels in zip(raw, classes, mask.table[:, PIXELS].tolist(), strict=True):
                if index == UNKNOWN and (value in strays or len(strays) < STRAYS_NAMED):
                    strays[value].append((sample, pixels))
        elif UNKNOWN in classes or not mask.is_complete():
            unsettled.append(sample)
            continue
        _count(found, sample, mask, classes)
    for sample, settled in zip(unsettled, inspector.classes(unsettled, labels), strict=True):
        if isinstance(settled, InputError):
            found.problems.append(Problem(kind="stray value", file=str(sample.mask), message=str(settled)))
        else:
            _count(found, sample, settled, settled.table[:, VALUE].tolist())
    for value, places in strays.items():
        found.problems += _stray_problems(value, places, labels)
    return found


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
    return [
        Problem(kind="unreadable file", file=str(path), message=str(result))
        for path, result in ((sample.image, image), (sample.mask, mask))
        if path and isinstance(result, InputError)
    ]


def _count(found: Survey, sample: Sample, mask: MaskFacts, classes: list[int]) -> None:
    """`classes` has one for each row of the mask's table."""
    pixels: dict[int, int] = defaultdict(int)
    x_sums: dict[int, int] = defaultdict(int)
    for index, row in zip(classes, mask.table.tolist(), strict=True):
        if index != UNKNOWN:
            pixels[index] += row[PIXELS]
            x_sums[index] += row[X_SUM]
    found.pixels[list(pixels)] += np.array(list(pixels.values()), np.int64)
    found.centres[str(sample.image)] = {index: (x_sums[index] / pixels[index] + 0.5) / mask.size[1] for index in pixels}


def _stray_problems(value: int, places: list[tuple[Sample, int]], labels: LabelSpace) -> Iterator[Problem]:
    more = f" It is in {len(places):,} masks." if len(places) > FILES_NAMED else ""
    for sample, pixels in places[:FILES_NAMED]:
        message = labels.describe_stray(sample.mask, value, pixels) + more
        yield Problem(kind="stray value", file=str(sample.mask), message=message)
