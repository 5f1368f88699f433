"""Pictures of a dataset: images, each beside itself with its classes painted on."""

import math
from collections.abc import Sequence

import numpy as np

from segkit.core.bands import Bands
from segkit.core.labels import LabelSpace
from segkit.data.cache import read_fitted
from segkit.data.check import Findings
from segkit.data.custom.traits import evenly_spaced
from segkit.data.dataset import Dataset
from segkit.data.sample import Sample
from segkit.runtime.threads import map_ahead
from segkit.views.drawing import LEGEND_CLASSES, blend, legend, shrink

PAIRS, PAIRS_PER_ROW, SIDE = 12, 3, 256


def sheet_of_samples(dataset: Dataset, findings: Findings, bands: Bands | None = None) -> np.ndarray:
    """Training images that show the rarest classes, and others from all over the split, as a model sees them."""
    split = dataset.config.train_split
    split = split if split in findings.surveys else next(iter(findings.surveys))
    samples, found = dataset.samples(split), findings.surveys[split]
    chosen = {}
    rarest_first = np.argsort(found.pixels, kind="stable")[-np.count_nonzero(found.pixels) :]
    for index in rarest_first[: PAIRS // 2]:
        areas = np.where(found.regions.label == index, found.regions.pixels, 0)
        sample = samples[found.regions.sample[areas.argmax()]]  # the one that shows most of this class
        chosen[sample.key] = sample
    others = [sample for sample in samples if sample.key not in chosen]
    shown = [*chosen.values(), *evenly_spaced(others, PAIRS - len(chosen))]
    seen = bands or findings.bands

    def pair_of(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        if seen is None:  # the images are of several kinds, so each is stretched alone
            return _at_sheet_size(sample.read_picture(), sample.read_classes(dataset.labels))
        image, mask = read_fitted(sample, dataset.labels, seen)
        return _at_sheet_size(seen.picture(image), mask)

    return sheet_of(list(map_ahead(pair_of, shown)), dataset.labels, seen.stretch() if seen else "")


def _at_sheet_size(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Small images are enlarged without smoothing, so that single pixels show."""
    times = max(SIDE // max(mask.shape), 1)
    if times > 1:
        image, mask = (pixels.repeat(times, 0).repeat(times, 1) for pixels in (image, mask))
    return shrink(image, mask, SIDE)


def sheet_of(pairs: Sequence[tuple[np.ndarray, np.ndarray]], labels: LabelSpace, caption: str = "") -> np.ndarray:
    """`pairs` are pictures with their classes, no side of which is over SIDE."""
    height, width = np.max([mask.shape for _, mask in pairs], 0)
    cell = height + 4, 2 * width + 8
    rows = math.ceil(len(pairs) / PAIRS_PER_ROW)
    sheet = np.full((rows * cell[0], PAIRS_PER_ROW * cell[1], 3), 255, np.uint8)
    for number, (image, mask) in enumerate(pairs):
        top, left = np.multiply(divmod(number, PAIRS_PER_ROW), cell) + (2, 4)
        both = np.hstack([image, blend(image, mask, labels)])
        sheet[top : top + both.shape[0], left : left + both.shape[1]] = both
    present = sorted({index for _, mask in pairs for index in np.unique(mask).tolist()})
    return np.vstack([sheet, legend(labels, present[: 2 * LEGEND_CLASSES], sheet.shape[1], caption)])
