"""Scores: one confusion matrix over a split, and what derives from it."""

from segkit.evaluation.confusion import ConfusionMatrix
from segkit.evaluation.split import evaluate, score

__all__ = ["ConfusionMatrix", "evaluate", "score"]
