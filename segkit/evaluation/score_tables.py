"""Scores as tables: for a terminal, and each image's for a spreadsheet."""

from typing import Any

from segkit.evaluation.scores import Scores
from segkit.io.tables import as_csv
from segkit.runtime.console import format_table, percent

HEADINGS = {
    "iou": "IoU",
    "dice": "Dice",
    "precision": "Precision",
    "recall": "Recall",
    "boundary_iou": "Boundary IoU",
    "iiou": "iIoU",
}
CLASS_MEANS = {
    "iou": "miou",
    "dice": "mean_dice",
    "precision": "mean_precision",
    "recall": "class_accuracy",
    "boundary_iou": "boundary_miou",
    "iiou": "iiou",
}
"""For each column, the key of its mean."""
CATEGORY_MEANS = {"iou": "category_miou", "iiou": "category_iiou"}
FOLD_HEADINGS = {
    "miou": "mIoU",
    "foreground_miou": "Without background",
    "mean_dice": "Dice",
    "pixel_accuracy": "Pixel accuracy",
}


def format_scores(scores: Scores) -> str:
    if scores["miou"] is None:
        return f"{scores['images']:,} images, with no labelled pixel to score."
    tables = [_table("Class", scores["classes"], CLASS_MEANS, scores)]
    if "categories" in scores:
        tables.append(_table("Category", scores["categories"], CATEGORY_MEANS, scores))
    if "folds" in scores:
        tables.append(_fold_table(scores))
    return "\n\n".join([*tables, "\n".join(_headline(scores))])


def _table(title: str, rows: list[dict[str, Any]], mean_keys: dict[str, str], scores: Scores) -> str:
    """A run that an earlier release finished lacks some columns."""
    means = {column: scores[key] for column, key in mean_keys.items() if key in scores and column in rows[0]}
    lines = [
        [row["name"] + ("" if row.get("scored", True) else " (not in the mean)"), *(percent(row[key]) for key in means)]
        for row in [*rows, {"name": "(mean)", **means}]
    ]
    return format_table([title, *(HEADINGS[key] for key in means)], lines)


def _fold_table(scores: Scores) -> str:
    keys = list(scores["fold_mean"])
    rows = [(str(number), fold) for number, fold in enumerate(scores["folds"], 1)]
    rows += [("(mean)", scores["fold_mean"]), ("(std)", scores["fold_std"]), ("(pooled)", scores)]
    lines = [[name, str(row.get("images", "")), *(percent(row[key]) for key in keys)] for name, row in rows]
    return format_table(["Fold", "Images", *(FOLD_HEADINGS[key] for key in keys)], lines)


def _headline(scores: Scores) -> list[str]:
    miou = f"mIoU {percent(scores['miou'])}"
    if scores["miou_interval"]:
        miou += " (95% interval {} to {})".format(*map(percent, scores["miou_interval"]))
    lines = [f"{miou}, pixel accuracy {percent(scores['pixel_accuracy'])}, on {scores['images']:,} images"]
    if "foreground_miou" in scores:
        iou, dice = percent(scores["foreground_miou"]), percent(scores["foreground_dice"])
        lines.append(f"Without the background: mIoU {iou}, Dice {dice}")
    if curve := scores.get("curve"):
        lines.append(
            f"Average precision {percent(curve['average_precision'])}. On these images, Dice is highest at "
            f"test.threshold={curve['best_threshold']:.3f}: {percent(curve['best_dice'])}"
        )
    return lines


def images_as_csv(scores: Scores) -> bytes:
    """A row for each image. A cell is empty where a class is in neither the truth nor the prediction."""
    columns = [(score, row["name"]) for row in scores["classes"] for score in ("iou", "dice")]
    header = ["image", "miou", "mean_dice", *(f"{score}: {name}" for score, name in columns)]
    rows = [
        [image["image"], image["miou"], image["mean_dice"], *(image[score].get(name) for score, name in columns)]
        for image in scores["by_image"]
    ]
    return as_csv([header, *rows])
