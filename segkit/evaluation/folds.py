"""Scoring the folds of a cross-validation, so that no image is scored by a model that trained on it."""

from collections.abc import Sequence
from dataclasses import replace

from segkit.core.errors import InputError, first_few
from segkit.data.custom.splits.settle import marks_of
from segkit.data.dataset import Dataset, open_dataset
from segkit.data.sample import Sample
from segkit.data.trained import Trained
from segkit.evaluation.scores import Scores, mean_and_std
from segkit.io.card import Card
from segkit.runtime.console import say

COMPARED = ("miou", "foreground_miou", "mean_dice", "pixel_accuracy")


def held_out_by(fold: Trained, dataset: Dataset) -> list[Sample]:
    """`dataset` is known to be the folds' own, though perhaps in another place."""
    return open_dataset(dataset.config, replace(fold, is_own_folder=True)).samples(dataset.config.val_split)


def without_learnt(samples: list[Sample], dataset: Dataset, split: str, card: Card) -> list[Sample]:
    """For the mean of the folds, which has learnt from every image that one of them held out."""
    images = dataset.survey(split).images
    marks = marks_of([(sample, images[sample.key]) for sample in samples if sample.key in images])
    known = set(card.held_out)
    learnt = dict.fromkeys(key for key, mark in marks.items() if mark in known)
    if len(learnt) == len(samples):
        raise InputError(
            "The folds trained on all these images, so a score on them would flatter their mean. Give other images, or "
            "for the cross-validated score, give neither --data nor --split."
        )
    if learnt:
        say(f"Left out, as the folds trained on them: {len(learnt):,} ({first_few(list(learnt), 3)})")
    return [sample for sample in samples if sample.key not in learnt]


def across_folds(each: Sequence[Scores]) -> Scores:
    """The keys that a cross-validation adds to its pooled scores."""
    keys = [key for key in COMPARED if key in each[0]]
    rows = [{key: scores[key] for key in ("images", *keys)} for scores in each]
    spreads = {key: mean_and_std([row[key] for row in rows if row[key] is not None]) for key in keys}
    return {
        "folds": rows,
        "fold_mean": {key: mean for key, (mean, _) in spreads.items()},
        "fold_std": {key: std for key, (_, std) in spreads.items()},
    }
