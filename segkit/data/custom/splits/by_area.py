"""Splitting a file itself, where there are too few to hold one out: a scene by area, and a stack by a run of pages."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from segkit.core.labels import IGNORE
from segkit.data.sample import Sample
from segkit.data.survey import Regions
from segkit.io.ground import grid_of, window_on
from segkit.io.windows import Window

PAGE_GAP = 1 / 20
"""The pages between the two splits, as a share of the stack."""
WINDOW_GAP = 1 / 8
"""The pixels between them, as a share of a window's shorter side."""
ROUNDING = 2
"""Windows of two scenes that share no more pixels than this, across or down, only touch."""


def _down(sample: Sample) -> tuple[int, ...]:
    return sample.window[:2] if sample.window else (sample.page or 0,)


def _across(sample: Sample) -> tuple[int, ...]:
    return _down(sample)[::-1]


def by_file(samples: Iterable[Sample]) -> dict[Path, list[Sample]]:
    found = defaultdict(list)
    for sample in samples:
        found[sample.image].append(sample)
    return found


def choose_edge(parts: Sequence[Sample], regions: Regions, share: float, seed: int) -> list[Sample]:
    """The parts along one edge of each file that hold `share` of its labelled pixels. `regions` are of `parts`.

    Of the four edges, it takes the one that comes closest to that share of every class, or for each `seed` the next.
    """
    pixels = np.zeros((len(parts), IGNORE + 1), np.int64)
    pixels[regions.sample, regions.label] = regions.pixels
    pixels = pixels[:, np.flatnonzero(pixels[:, :IGNORE].any(0))]
    number_of = {sample.key: number for number, sample in enumerate(parts)}

    def along(place: Callable[[Sample], tuple[int, ...]], from_the_end: bool) -> tuple[int, ...]:
        chosen = []
        for own in by_file(parts).values():
            numbers = [number_of[sample.key] for sample in sorted(own, key=place, reverse=from_the_end)]
            chosen += numbers[: _count_for(share, pixels[numbers].sum(1))]
        return tuple(sorted(chosen))

    def imbalance(chosen: tuple[int, ...]) -> float:
        return float(np.abs(pixels[list(chosen)].sum(0) / pixels.sum(0) - share).sum())

    edges = dict.fromkeys(along(place, from_the_end) for from_the_end in (True, False) for place in (_down, _across))
    best_first = sorted(edges, key=imbalance)
    return [parts[number] for number in best_first[seed % len(best_first)]]


def _count_for(share: float, labelled: np.ndarray) -> int:
    """How many of the first parts come closest to the share, with labels on both sides. 0 if no count does that."""
    totals = labelled.cumsum()
    counts = np.flatnonzero((totals > 0) & (totals < totals[-1])) + 1
    return int(min(counts, key=lambda count: abs(totals[count - 1] - share * totals[-1]), default=0))


def with_gaps(train: list[Sample], val: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Neighbouring pages and pixels show the same things, so what lies between the two splits is in neither."""
    train_by_file, val_by_file = by_file(train), by_file(val)
    left_out = _on_the_same_ground(train_by_file, val_by_file)
    for path in train_by_file.keys() & val_by_file.keys():
        left_out |= _pages_in_the_gap(train_by_file[path], val_by_file[path])
    trimmed = [_trimmed(sample, train_by_file.get(sample.image, [])) for sample in val]
    return [sample for sample in train if sample.key not in left_out], trimmed


def _pages_in_the_gap(train: list[Sample], val: list[Sample]) -> set[str]:
    held_out = [sample.page for sample in val if sample.page is not None]
    if not held_out:
        return set()
    gap = min(math.ceil(PAGE_GAP * (len(train) + len(val))), len(train) - 1)
    first, last = min(held_out) - gap, max(held_out) + gap
    return {sample.key for sample in train if first <= (sample.page or 0) <= last}


def _trimmed(sample: Sample, train: list[Sample]) -> Sample:
    """A validation window, without what lies close to a training window of its scene."""
    if not (window := sample.window):
        return sample
    gap = math.ceil(WINDOW_GAP * min(window.size))
    too_close = {other.window: other.window.grown(gap).shared_with(window).area for other in train if other.window}
    # Those that share a side come first, which may leave nothing to do for those that share only a corner.
    for other in sorted(filter(too_close.get, too_close), key=lambda other: -too_close[other]):
        if not other.grown(gap).shared_with(window).area:
            continue
        if other.bottom <= window.top:
            window = window._replace(top=other.bottom + gap)
        elif other.top >= window.bottom:
            window = window._replace(bottom=other.top - gap)
        elif other.right <= window.left:
            window = window._replace(left=other.right + gap)
        else:
            window = window._replace(right=other.left - gap)
    return replace(sample, window=window)


def _on_the_same_ground(train: dict[Path, list[Sample]], val: dict[Path, list[Sample]]) -> set[str]:
    """The training windows that show ground which a validation window of another scene shows too."""

    def placed(files: dict[Path, list[Sample]]) -> list[Path]:
        return [path for path, (first, *_) in files.items() if first.window and first.header and first.header.grid]

    def overlap(one: Window | None, other: Window | None) -> bool:
        return bool(one and other and min(one.shared_with(other).size) > ROUNDING)

    grids = {path: grid_of(path) for path in [*placed(train), *placed(val)]}
    keys = set()
    for trained, held_out in product(placed(train), placed(val)):
        target, source = grids[trained], grids[held_out]
        footprint = window_on(target, source, Window.whole(source.shape))
        if trained != held_out and overlap(footprint, Window.whole(target.shape)):
            windows = [window_on(target, source, sample.window) for sample in val[held_out] if sample.window]
            keys |= {sample.key for sample in train[trained] if any(overlap(own, sample.window) for own in windows)}
    return keys
