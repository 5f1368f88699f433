"""The precision-recall curve of a model of two classes."""

from typing import Any

import numpy as np

from segkit.core.counting import joint_counts
from segkit.core.labels import IGNORE
from segkit.evaluation.confusion import ratio

LEVELS = 256
"""A probability is counted as a byte."""


def count_levels(truth: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, positive: int) -> np.ndarray:
    """[2,LEVELS]: the negative pixels and then the positive ones, by their probability of being positive."""
    level = np.where(predicted == positive, confidence, 255 - confidence)
    scored_truth = np.where(predicted == IGNORE, np.uint8(IGNORE), truth)
    return joint_counts([scored_truth, level], LEVELS)[[1 - positive, positive]]


def precision_recall_curve(levels: np.ndarray) -> dict[str, Any] | None:
    """With a threshold between each two levels. None if no pixel is positive."""
    false_alarms, hits = levels[:, ::-1].cumsum(1)[:, ::-1]  # at each level or above
    positives = hits[0]
    if not positives:
        return None
    precision = ratio(hits, hits + false_alarms)
    recall = hits / positives
    dice = 2 * hits / (hits + false_alarms + positives)
    thresholds = (np.arange(LEVELS) - 0.5) / 255
    best = 1 + int(dice[1:].argmax())  # level 0 would call every pixel positive
    return {
        "average_precision": np.nansum(precision * levels[1]) / positives,
        "best_threshold": thresholds[best],
        "best_dice": dice[best],
        "thresholds": thresholds[1:],
        "precision": precision[1:],
        "recall": recall[1:],
    }
