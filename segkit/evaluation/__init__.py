"""Scores: one confusion matrix over a split, and what derives from it."""

from segkit.evaluation.confusion import ConfusionMatrix
from segkit.evaluation.from_masks import score
from segkit.evaluation.from_model import evaluate

__all__ = ["ConfusionMatrix", "evaluate", "score"]
