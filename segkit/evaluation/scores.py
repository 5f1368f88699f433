"""From a tally to the scores."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from segkit.config import Config
from segkit.core.errors import InputError, suggest
from segkit.core.labels import LabelSpace, match_names
from segkit.evaluation import cityscapes
from segkit.evaluation.confusion import dice_of, mean_of_present, ratio
from segkit.evaluation.curve import precision_recall_curve
from segkit.evaluation.tally import Tally

Scores = dict[str, Any]
"""What `--json` prints. Scores run from 0 to 1, and are None where there was nothing to score."""

RESAMPLES = 1000


def scored_classes(config: Config, labels: LabelSpace) -> np.ndarray:
    """Which classes count in the means: all but `test.unscored`."""
    left_out = match_names(config.test.unscored, labels.names)
    for index, name in enumerate(config.test.unscored):
        if index not in left_out:
            raise InputError(f"test.unscored: there is no class '{name}'. {suggest(name, labels.names)}")
    return ~np.isin(np.arange(len(labels)), list(left_out.values()))


def summarise(tally: Tally, config: Config, labels: LabelSpace) -> Scores:
    confusion = tally.confusion
    scored = scored_classes(config, labels)
    by_class = {
        "iou": confusion.iou(),
        "dice": dice_of(confusion.iou()),
        "precision": confusion.precision(),
        "recall": confusion.class_accuracy(),
        "accuracy": confusion.class_accuracy(),
        "boundary_iou": ratio(*tally.boundary),
    }
    scores: Scores = {
        "miou": mean_of_present(by_class["iou"][scored]),
        "miou_interval": bootstrap_interval(tally, scored),
        "mean_dice": mean_of_present(by_class["dice"][scored]),
        "mean_precision": mean_of_present(by_class["precision"][scored]),
        "pixel_accuracy": confusion.pixel_accuracy(),
        "class_accuracy": mean_of_present(by_class["accuracy"][scored]),
        "boundary_miou": mean_of_present(by_class["boundary_iou"][scored]),
        "images": len(tally.images),
    }
    if labels.background is not None:
        foreground = scored & (np.arange(len(labels)) != labels.background)
        scores["foreground_miou"] = mean_of_present(by_class["iou"][foreground])
        scores["foreground_dice"] = mean_of_present(by_class["dice"][foreground])
    if curve := precision_recall_curve(tally.levels):
        scores["curve"] = curve
    if config.data.format == "cityscapes":
        by_category = {"iou": cityscapes.by_category(confusion).iou()}
        scores["category_miou"] = mean_of_present(by_category["iou"])
        if tally.instances is not None:
            by_class["iiou"], by_category["iiou"] = cityscapes.instance_iou(tally.instances, confusion)
            scores["iiou"], scores["category_iiou"] = map(mean_of_present, (by_class["iiou"], by_category["iiou"]))
        scores["categories"] = _rows(cityscapes.CATEGORIES, by_category)
    scores["classes"] = _rows(labels.names, {**by_class, "pixels": confusion.counts.sum(1), "scored": scored})
    scores["by_image"] = [_image_row(id, tally.images[id], scored, labels) for id in sorted(tally.images)]
    return _as_json({**scores, "confusion": confusion.counts})


def _image_row(id: str, overlap: np.ndarray, scored: np.ndarray, labels: LabelSpace) -> dict[str, Any]:
    iou = ratio(*overlap)
    dice = dice_of(iou)
    present = np.flatnonzero(~np.isnan(iou))
    return {
        "image": id,
        "miou": mean_of_present(iou[scored]),
        "mean_dice": mean_of_present(dice[scored]),
        "iou": {labels.names[index]: iou[index] for index in present},
        "dice": {labels.names[index]: dice[index] for index in present},
    }


def bootstrap_interval(tally: Tally, scored: np.ndarray) -> np.ndarray | None:
    """Where 95% of the mIoUs fall when the images are drawn again, with replacement."""
    if len(tally.images) < 2:
        return None
    overlaps = np.stack([tally.images[id][:, scored].ravel() for id in sorted(tally.images)]).astype(float)
    rng = np.random.default_rng(0)
    count = len(overlaps)
    totals = np.stack(
        [np.bincount(rng.integers(count, size=count), minlength=count) @ overlaps for _ in range(RESAMPLES)]
    )
    means = mean_of_present(ratio(*np.split(totals, 2, axis=1)))
    return None if np.isnan(means).all() else np.nanquantile(means, [0.025, 0.975])


def mean_and_std(scores: Sequence[float]) -> tuple[float | None, float | None]:
    """Over seeds or folds. The standard deviation is a sample's, and so needs two."""
    return statistics.mean(scores) if scores else None, statistics.stdev(scores) if len(scores) > 1 else None


def _rows(names: Any, columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    return [{"name": name, **{key: column[i] for key, column in columns.items()}} for i, name in enumerate(names)]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    return None if value != value else value  # JSON has no NaN
