"""From a tally to the scores, as JSON and as a table."""

from typing import Any

import numpy as np

from segkit.config import Config
from segkit.core.errors import InputError, suggest
from segkit.core.labels import LabelSpace, match_names
from segkit.evaluation import cityscapes
from segkit.evaluation.confusion import mean_of_present, ratio
from segkit.evaluation.tally import Tally
from segkit.runtime.console import format_table, percent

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
    by_class = {"iou": confusion.iou(), "accuracy": confusion.class_accuracy(), "boundary_iou": ratio(*tally.boundary)}
    scores: Scores = {
        "miou": mean_of_present(by_class["iou"][scored]),
        "miou_interval": bootstrap_interval(tally, scored),
        "pixel_accuracy": confusion.pixel_accuracy(),
        "class_accuracy": mean_of_present(by_class["accuracy"][scored]),
        "boundary_miou": mean_of_present(by_class["boundary_iou"][scored]),
        "images": len(tally.images),
    }
    if config.data.format == "cityscapes":
        by_category = {"iou": cityscapes.by_category(confusion).iou()}
        scores["category_miou"] = mean_of_present(by_category["iou"])
        if tally.instances is not None:
            by_class["iiou"], by_category["iiou"] = cityscapes.instance_iou(tally.instances, confusion)
            scores["iiou"], scores["category_iiou"] = map(mean_of_present, (by_class["iiou"], by_category["iiou"]))
        scores["categories"] = _rows(cityscapes.CATEGORIES, by_category)
    scores["classes"] = _rows(labels.names, {**by_class, "pixels": confusion.counts.sum(1), "scored": scored})
    return _as_json({**scores, "confusion": confusion.counts})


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


def format_scores(scores: Scores) -> str:
    if scores["miou"] is None:
        return f"{scores['images']:,} images, with no labelled pixel to score."
    means = {"iou": "miou", "accuracy": "class_accuracy", "boundary_iou": "boundary_miou", "iiou": "iiou"}
    tables = [_table("Class", scores["classes"], {key: scores[mean] for key, mean in means.items() if mean in scores})]
    if "categories" in scores:
        means = {"iou": "category_miou", "iiou": "category_iiou"}
        tables.append(_table("Category", scores["categories"], {k: scores[m] for k, m in means.items() if m in scores}))
    interval = (
        " (95% interval {} to {})".format(*map(percent, scores["miou_interval"])) if scores["miou_interval"] else ""
    )
    summary = f"mIoU {percent(scores['miou'])}{interval}, pixel accuracy {percent(scores['pixel_accuracy'])}"
    return "\n\n".join([*tables, f"{summary}, on {scores['images']:,} images"])


def _table(title: str, rows: list[dict[str, Any]], means: dict[str, float | None]) -> str:
    headings = {"iou": "IoU", "accuracy": "Accuracy", "boundary_iou": "Boundary IoU", "iiou": "iIoU"}
    lines = [
        [row["name"] + ("" if row.get("scored", True) else " (not in the mean)"), *(percent(row[key]) for key in means)]
        for row in [*rows, {"name": "(mean)", **means}]
    ]
    return format_table([title, *(headings[key] for key in means)], lines)
