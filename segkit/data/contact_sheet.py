"""Pictures of a dataset: images, each beside itself with its classes painted on."""

import math
from collections.abc import Sequence

import numpy as np

from segkit.core.labels import LabelSpace
from segkit.data.check import Findings
from segkit.data.custom.traits import evenly_spaced
from segkit.data.dataset import Dataset
from segkit.runtime.threads import map_ahead
from segkit.views.drawing import LEGEND_CLASSES, blend, legend, shrink

PAIRS, PAIRS_PER_ROW, SIDE = 12, 3, 256


def sheet_of_samples(dataset: Dataset, findings: Findings) -> np.ndarray:
    """Training images that show the rarest classes, and others from all over the split."""
    split = dataset.config.train_split
    split = split if split in findings.surveys else next(iter(findings.surveys))
    samples, found = dataset.samples(split), findings.surveys[split]
    chosen = {}
    rarest_first = np.argsort(found.pixels, kind="stable")[-np.count_nonzero(found.pixels) :]
    for index in rarest_first[: PAIRS // 2]:
        areas = np.where(found.regions.label == index, found.regions.pixels, 0)
        sample = samples[found.regions.sample[areas.argmax()]]  # the one that shows most of this class
        chosen[sample.image] = sample
    others = [sample for sample in samples if sample.image not in chosen]
    shown = [*chosen.values(), *evenly_spaced(others, PAIRS - len(chosen))]
    pairs = list(map_ahead(lambda sample: _fitted(*sample.read(dataset.labels)), shown))
    return sheet_of(pairs, dataset.labels)


def _fitted(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Small images are enlarged without smoothing, so that single pixels show."""
    times = max(SIDE // max(mask.shape), 1)
    if times > 1:
        image, mask = (pixels.repeat(times, 0).repeat(times, 1) for pixels in (image, mask))
    return shrink(image, mask, SIDE)


def sheet_of(pairs: Sequence[tuple[np.ndarray, np.ndarray]], labels: LabelSpace) -> np.ndarray:
    """`pairs` are images with their classes, no side of which is over SIDE."""
    height, width = np.max([mask.shape for _, mask in pairs], 0)
    cell = height + 4, 2 * width + 8
    rows = math.ceil(len(pairs) / PAIRS_PER_ROW)
    sheet = np.full((rows * cell[0], PAIRS_PER_ROW * cell[1], 3), 255, np.uint8)
    for number, (image, mask) in enumerate(pairs):
        top, left = np.multiply(divmod(number, PAIRS_PER_ROW), cell) + (2, 4)
        both = np.hstack([image, blend(image, mask, labels)])
        sheet[top : top + both.shape[0], left : left + both.shape[1]] = both
    present = sorted({index for _, mask in pairs for index in np.unique(mask).tolist()})
    return np.vstack([sheet, legend(labels, present[: 2 * LEGEND_CLASSES], sheet.shape[1])])
