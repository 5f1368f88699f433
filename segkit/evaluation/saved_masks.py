"""Predictions as files: reading those that `score` is given, and writing those that the benchmarks' servers take."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segkit.config import Config
from segkit.core.errors import InputError, first_few
from segkit.core.labels import IGNORE, LabelSpace, show_value
from segkit.data.sample import Sample
from segkit.io.files import output_names, visible_files, write_atomically
from segkit.io.images import encode_png
from segkit.io.masks import read_mask


def find_predictions(folder: Path, samples: Sequence[Sample]) -> dict[str, Path]:
    """Each sample's file: named as `predict` names it, or after the sample's id, anywhere below `folder`."""
    if not folder.is_dir():
        raise InputError(f"--predictions: {folder} is not a folder. Give the one that holds the masks.")
    folder = folder / "masks" if (folder / "masks").is_dir() else folder
    by_name = defaultdict(list)
    for path in visible_files(folder):
        if path.suffix.lower() == ".png":
            by_name[path.stem].append(path)
    found, missing = {}, []
    for sample, name in zip(samples, output_names([sample.image for sample in samples]), strict=True):
        paths = by_name.get(name) or by_name.get(sample.id.rpartition("/")[2], [])
        if len(paths) > 1:
            raise InputError(f"{first_few(paths)} could each be the prediction for {sample.image}. Keep one.")
        if paths:
            found[sample.id] = paths[0]
        else:
            missing.append(f"{name}.png")
    if missing:
        raise InputError(
            f"{folder} lacks {first_few(missing)}. Predict every image of the split, or name it with --split."
        )
    if len(set(found.values())) < len(found):
        raise InputError(f"Images of the split share a name, and {folder} has one mask for them. Use `segkit predict`.")
    return found


def read_prediction(path: Path, truth: np.ndarray, labels: LabelSpace) -> np.ndarray:
    predicted = read_mask(path)
    if predicted.shape != truth.shape:
        raise InputError(
            f"{path} is {predicted.shape[1]}x{predicted.shape[0]} but the truth is {truth.shape[1]}x{truth.shape[0]}. "
            "Save predictions at the image's own size."
        )
    if predicted.max() >= len(labels):
        stray = predicted[(predicted >= len(labels)) & ((predicted != IGNORE) | (truth != IGNORE))]
        if stray.size:
            raise InputError(
                f"{path} holds the {show_value(int(stray[0]))}. Save class indices, 0 to {len(labels) - 1}, as "
                "`segkit predict` does, and not colours or the dataset's raw ids."
            )
    return predicted.astype(np.uint8)


@dataclass(frozen=True)
class Submission:
    """Writes one full-size PNG an image, of the dataset's raw values: Cityscapes' label ids, ADE20K's 1 to 150."""

    folder: Path
    labels: LabelSpace

    @classmethod
    def start(cls, folder: Path, config: Config, labels: LabelSpace) -> "Submission":
        if config.data.format not in ("cityscapes", "ade20k", "voc"):
            raise InputError("--submission serves Cityscapes, ADE20K and VOC. For other data use `predict --raw-ids`.")
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"--submission: {folder} is not empty, and is never overwritten. Choose another folder.")
        return cls(folder, labels)

    def __call__(self, sample: Sample, predicted: np.ndarray) -> None:
        write_atomically(
            self.folder / f"{sample.image.stem}.png", encode_png(self.labels.decode(predicted)), sync=False
        )
