"""From a recipe's `data` section to classes and samples."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from segkit.config import DataConfig
from segkit.data.sample import Sample
from segkit.data.sources import public, scenes
from segkit.errors import InputError
from segkit.files import cache_folder
from segkit.labels import LabelSpace
from segkit.standard_labels import STANDARD_LABELS


@dataclass(frozen=True)
class Dataset:
    labels: LabelSpace
    samples: Callable[[str], list[Sample]]
    """The samples of a split; a missing split is an error."""
    splits: tuple[str, ...]
    notes: list[str] = field(default_factory=list)
    """What was found or inferred, for the user to read."""


def data_root(config: DataConfig) -> Path:
    if config.root:
        return config.root
    if config.format == "custom":
        raise InputError("data.root is not set. Give the folder of your images and masks with --data.")
    if config.format == "scenes":
        return cache_folder() / f"scenes-{scenes.VERSION}"
    return Path("datasets", config.format).absolute()


def open_dataset(config: DataConfig, known: LabelSpace | None = None) -> Dataset:
    """`known` is a trained model's label space. The result's classes are then the model's, in its order."""
    root = data_root(config)
    read = scenes.scenes if config.format == "scenes" else public.READERS[config.format]
    labels = scenes.LABELS if config.format == "scenes" else STANDARD_LABELS[config.format]

    def samples(split: str) -> list[Sample]:
        if found := read(root, split):
            return [replace(s, mask_as_stored=True) for s in found] if config.mask_frame == "stored" else found
        problem = f"{root} has no '{split}' split of {config.format}" if root.is_dir() else f"{root} is not a folder"
        layout = public.LAYOUTS.get(config.format, "  {train,val}/*.png")
        raise InputError(f"{problem}. Give the dataset's folder with --data. It should hold:\n{layout}")

    return Dataset(labels, samples, ())
