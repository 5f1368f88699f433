"""Predictions as files: reading those that `score` is given, and writing those that the benchmarks' servers take."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segkit.config import Config
from segkit.core.errors import InputError, first_few
from segkit.core.labels import IGNORE, LabelSpace, show_value
from segkit.data.sample import Decoding, Sample
from segkit.io.files import output_names, visible_files, write_atomically
from segkit.io.headers import read_header
from segkit.io.image_encoding import encode_png


def find_predictions(folder: Path, samples: Sequence[Sample]) -> dict[Path, Path]:
    """Each image's file: named as `predict` names it, or after the image's id, anywhere below `folder`."""
    if not folder.is_dir():
        raise InputError(f"--predictions: {folder} is not a folder. Give the one that holds the masks.")
    folder = folder / "masks" if (folder / "masks").is_dir() else folder
    by_name = defaultdict(list)
    for path in visible_files(folder):
        if path.suffix.lower() in (".png", ".tif", ".tiff"):
            by_name[path.stem].append(path)
    found, missing = {}, []
    by_image = {sample.image: sample for sample in samples}
    for (image, sample), name in zip(by_image.items(), output_names(list(by_image)), strict=True):
        paths = by_name.get(name) or by_name.get(sample.file_id.rpartition("/")[2], [])
        if len(paths) > 1:
            raise InputError(f"{first_few(paths)} could each be the prediction for {image}. Keep one.")
        if paths:
            found[image] = paths[0]
        else:
            has_tiff = sample.is_georeferenced or sample.page is not None
            missing.append(f"{name}.tif" if has_tiff else f"{name}.png")
    if missing:
        raise InputError(
            f"{folder} lacks {first_few(missing)}. Predict every image of the split, or name it with --split."
        )
    if len(set(found.values())) < len(found):
        raise InputError(f"Images of the split share a name, and {folder} has one mask for them. Use `segkit predict`.")
    return found


def read_prediction(path: Path, sample: Sample, truth: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """The sample's own page or window of it."""
    if sample.window:
        _require_size(path, read_header(path).size, sample.image_size())
    if sample.header and sample.page is not None and (pages := read_header(path).pages) < sample.header.pages:
        raise InputError(f"{path} has {pages:,} of the {sample.header.pages:,} pages of {sample.image}. Predict all.")
    as_mask = replace(sample, mask=path, mask_header=None, decoding=Decoding())
    predicted = as_mask.read_picture_of_labels(path).raw()
    _require_size(path, predicted.shape, truth.shape)
    if predicted.max() >= len(labels):
        stray = predicted[(predicted >= len(labels)) & ((predicted != IGNORE) | (truth != IGNORE))]
        if stray.size:
            raise InputError(
                f"{path} holds the {show_value(int(stray[0]))}. Save class indices, 0 to {len(labels) - 1}, as "
                "`segkit predict` does, and not colours or the dataset's raw ids."
            )
    return predicted.astype(np.uint8)


def _require_size(path: Path, size: tuple[int, ...], true_size: tuple[int, ...]) -> None:
    if size != true_size:
        raise InputError(
            f"{path} is {size[1]}x{size[0]} but the truth is {true_size[1]}x{true_size[0]}. "
            "Save predictions at the image's own size."
        )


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
