from dataclasses import dataclass

import numpy as np

from segkit.core.counting import joint_counts


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole != 0)


def mean_of_present(scores: np.ndarray) -> np.ndarray:
    """The mean over the last axis without its NaNs: a class absent from truth and prediction has no score."""
    return ratio(np.nansum(scores, -1), (~np.isnan(scores)).sum(-1))


def dice_of(iou: np.ndarray) -> np.ndarray:
    """Dice is 2 TP / (2 TP + FP + FN), and IoU is TP / (TP + FP + FN)."""
    return 2 * iou / (1 + iou)


@dataclass(frozen=True)
class ConfusionMatrix:
    counts: np.ndarray
    """int64 [K,K]. Rows are the truth."""

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray, classes: int) -> "ConfusionMatrix":
        """From two uint8 masks. Pixels where either is no class, such as IGNORE, are left out."""
        return cls(joint_counts([truth, predicted], classes))

    def __add__(self, other: "ConfusionMatrix") -> "ConfusionMatrix":
        return ConfusionMatrix(self.counts + other.counts)

    def grouped(self, membership: np.ndarray) -> "ConfusionMatrix":
        """The matrix of groups of classes, given as a [groups,K] table of 0 and 1."""
        return ConfusionMatrix(membership @ self.counts @ membership.T)

    def intersection(self) -> np.ndarray:
        return self.counts.diagonal()

    def false_positives(self) -> np.ndarray:
        return self.counts.sum(0) - self.intersection()

    def union(self) -> np.ndarray:
        return self.counts.sum(1) + self.false_positives()

    def iou(self) -> np.ndarray:
        return ratio(self.intersection(), self.union())

    def precision(self) -> np.ndarray:
        return ratio(self.intersection(), self.counts.sum(0))

    def class_accuracy(self) -> np.ndarray:
        """Also called recall."""
        return ratio(self.intersection(), self.counts.sum(1))

    def pixel_accuracy(self) -> np.ndarray:
        return ratio(self.intersection().sum(), self.counts.sum())
