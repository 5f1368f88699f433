"""Running the model over a dataset, and keeping of each image only the few numbers that the rankings need."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segkit.data.custom.traits import evenly_spaced
from segkit.data.sample import Sample
from segkit.review import probe
from segkit.review.agreement import Alignment, alignment, predicted_areas, soft_confusion
from segkit.review.cells import means_in_cells, shares_in_cells
from segkit.review.picking import Regions, regions_of
from segkit.review.probe import Probe
from segkit.review.viewer import Seen, Viewer
from segkit.runtime.console import progress


class Evidence(NamedTuple):
    """How a mask compares with the model's prediction, and with the probe's."""

    mask_areas: np.ndarray
    """[K], as shares of the labelled pixels. So are the next two."""
    model_areas: np.ndarray
    probe_areas: np.ndarray
    probe_rows: np.ndarray
    """[classes in the mask, K]: the probe's mean probabilities over each."""
    model_alignment: Alignment
    probe_alignment: Alignment

    @classmethod
    def of(cls, model_areas: np.ndarray, probe_confusion: np.ndarray, *alignments: Alignment) -> "Evidence":
        """Only the rows in use are kept: with 150 classes, whole matrices would fill the memory."""
        areas = probe_confusion.sum(1)
        rows = probe_confusion[areas > 0] / areas[areas > 0, None]
        return cls(areas, model_areas, probe_confusion.sum(0), rows, *alignments)

    @property
    def classes(self) -> np.ndarray:
        """Those in the mask."""
        return np.flatnonzero(self.mask_areas)


class Examiner:
    def __init__(self, viewer: Viewer, labelled: Sequence[Sample]) -> None:
        self.viewer = viewer
        self.class_count = len(viewer.labels)
        self.folds = {sample.key: number % probe.FOLDS for number, sample in enumerate(labelled)}
        generator = torch.Generator().manual_seed(0)
        cells = []
        for seen in self._each(evenly_spaced(labelled, probe.MAX_IMAGES), "Reading features"):
            shares = shares_in_cells(seen.classes, self.class_count, seen.grid)
            cells.append(probe.draw_cells(self.folds[seen.sample.key], viewer.features(seen), shares, generator))
        self.probe = Probe(cells, generator)

    def examine_labelled(self, samples: Sequence[Sample]) -> Iterator[tuple[Evidence, Regions]]:
        for seen in self._each(samples, "Comparing masks"):
            shares = shares_in_cells(seen.classes, self.class_count, seen.grid)
            features = self.viewer.features(seen)
            by_model = self.viewer.probabilities(seen)
            by_model_in_cells = means_in_cells(by_model, seen.grid)
            by_probe = self.probe.probabilities(features, self.folds[seen.sample.key])
            evidence = Evidence.of(
                predicted_areas(seen.classes, by_model),
                soft_confusion(shares, by_probe),
                alignment(shares, by_model_in_cells),
                alignment(shares, by_probe),
            )
            yield evidence, regions_of(self.probe.standardised(features), by_model_in_cells)

    def examine_unlabelled(self, samples: Sequence[Sample]) -> Iterator[Regions]:
        for seen in self._each(samples, "Weighing unlabelled images"):
            features = self.probe.standardised(self.viewer.features(seen))
            yield regions_of(features, means_in_cells(self.viewer.probabilities(seen), seen.grid))

    def second_opinion(self, seen: Seen) -> Tensor:
        """The probe's probabilities for a labelled image, over its cells."""
        return self.probe.probabilities(self.viewer.features(seen), self.folds[seen.sample.key])

    def _each(self, samples: Sequence[Sample], title: str) -> Iterator[Seen]:
        with progress(title, len(samples)) as advance:
            for sample in samples:
                yield self.viewer.see(sample)
                advance()
