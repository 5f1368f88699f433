"""What is counted over a split, image by image. Tallies add, so processes can each count a share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from segkit.core.labels import LabelSpace
from segkit.core.standard_labels import STANDARD_LABELS
from segkit.data.sample import Sample
from segkit.evaluation.boundary import boundary_counts
from segkit.evaluation.cityscapes import weighted_confusion
from segkit.evaluation.confusion import ConfusionMatrix
from segkit.evaluation.curve import LEVELS
from segkit.runtime.console import progress


@dataclass
class Tally:
    confusion: ConfusionMatrix
    boundary: np.ndarray
    """Each class's intersection and union near edges, [2,K]."""
    instances: np.ndarray | None
    """Cityscapes' instance-weighted confusion. None unless every image has its instances."""
    images: dict[str, np.ndarray] = field(default_factory=dict)
    """Each image's intersection and union, [2,K], for the bootstrap and for its own scores."""
    levels: np.ndarray = field(default_factory=lambda: np.zeros((2, LEVELS), np.int64))
    """For the precision-recall curve. Counted only where a model of two classes gives its probabilities."""

    @classmethod
    def empty(cls, classes: int) -> "Tally":
        square = np.zeros((classes, classes), np.int64)
        return cls(ConfusionMatrix(square), np.zeros((2, classes), np.int64), square.astype(float))

    @classmethod
    def of(cls, sample: Sample, truth: np.ndarray, predicted: np.ndarray, labels: LabelSpace, full: bool) -> "Tally":
        """One image's. Unless `full`, boundaries and instances are not counted."""
        confusion = ConfusionMatrix.of(truth, predicted, len(labels))
        boundary = boundary_counts(truth, predicted, len(labels)) if full else np.zeros((2, len(labels)), np.int64)
        has_instances = full and labels.names == STANDARD_LABELS["cityscapes"].names
        overlap = np.stack([confusion.intersection(), confusion.union()]).astype(np.int32)
        instances = weighted_confusion(sample, predicted) if has_instances else None
        return cls(confusion, boundary, instances, {sample.id: overlap})

    @classmethod
    def total(cls, tallies: Iterable["Tally"], count: int, classes: int) -> "Tally":
        total = cls.empty(classes)
        with progress("Scoring", count) as advance:
            for tally in tallies:
                total.add(tally)
                advance()
        return total

    def add(self, other: "Tally") -> None:
        self.confusion += other.confusion
        self.boundary += other.boundary
        self.instances = None if self.instances is None or other.instances is None else self.instances + other.instances
        self.levels += other.levels
        self.images |= other.images
