"""Cityscapes' further scores: IoU over its 7 categories, and iIoU, which counts small instances as much as large."""

import numpy as np

from segkit.core.errors import InputError
from segkit.core.standard_labels import CITYSCAPES_CLASSES as CLASSES
from segkit.data.sample import Sample
from segkit.evaluation.confusion import ConfusionMatrix, ratio
from segkit.io.masks import read_mask

CATEGORIES = list(dict.fromkeys(c.category for c in CLASSES))
_MEMBERS = np.array([[c.category == category for c in CLASSES] for category in CATEGORIES], np.int64)
_HAS_INSTANCES = np.array([c.mean_instance_pixels is not None for c in CLASSES])
_WITH_INSTANCES = {
    c.label_id: (index, c.mean_instance_pixels) for index, c in enumerate(CLASSES) if _HAS_INSTANCES[index]
}


def weighted_confusion(sample: Sample, predicted: np.ndarray) -> np.ndarray | None:
    """A confusion matrix in which each instance weighs its class's mean size. None without the instance file."""
    path = sample.mask and sample.mask.with_name(sample.mask.name.replace("labelIds", "instanceIds"))
    if not path or not path.is_file():
        return None
    ids = read_mask(path)
    if ids.shape != predicted.shape:
        raise InputError(f"{path} differs in size from {sample.mask}. Unzip the labels again.")
    inside = ids > 1000  # an instance's id is 1000 times its label id, plus its number
    pairs, pixels = np.unique(ids[inside].astype(np.int64) << 8 | predicted[inside], return_counts=True)
    instances, guesses = pairs >> 8, pairs & 255
    weighted = np.zeros((len(CLASSES), 256))
    for instance in np.unique(instances):
        if instance // 1000 in _WITH_INSTANCES:
            index, mean_size = _WITH_INSTANCES[instance // 1000]
            of_instance = instances == instance
            weighted[index, guesses[of_instance]] += pixels[of_instance] * mean_size / pixels[of_instance].sum()
    return weighted[:, : len(CLASSES)]


def by_category(confusion: ConfusionMatrix) -> ConfusionMatrix:
    return confusion.grouped(_MEMBERS)


def instance_iou(weighted_counts: np.ndarray, plain: ConfusionMatrix) -> tuple[np.ndarray, np.ndarray]:
    """iIoU by class and by category."""
    weighted = ConfusionMatrix(weighted_counts)
    return (
        _instance_iou(weighted, plain, _HAS_INSTANCES),
        _instance_iou(by_category(weighted), by_category(plain), _MEMBERS @ _HAS_INSTANCES),
    )


def _instance_iou(weighted: ConfusionMatrix, plain: ConfusionMatrix, has_instances: np.ndarray) -> np.ndarray:
    """wTP / (wTP + wFN + FP)."""
    scores = ratio(weighted.intersection(), weighted.counts.sum(1) + plain.false_positives())
    return np.where(has_instances, scores, np.nan)
