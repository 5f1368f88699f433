"""From a recipe's `data` section to classes and samples."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from segkit.config import DataConfig
from segkit.data.custom.discovery import find_samples
from segkit.data.custom.folders import split_name
from segkit.data.custom.naming import naming_of, table_of, with_ignored
from segkit.data.custom.splits import settle_splits
from segkit.data.custom.table import infer_labels
from segkit.data.sample import Sample
from segkit.data.sources import public, scenes
from segkit.data.survey import Survey, survey
from segkit.errors import InputError, suggest
from segkit.files import cache_folder
from segkit.labels import LabelSpace
from segkit.standard_labels import STANDARD_LABELS


@dataclass(frozen=True)
class Dataset:
    labels: LabelSpace
    samples: Callable[[str], list[Sample]]
    """The samples of a split; a missing split is an error."""
    survey: Callable[[str], Survey]
    """What a split's files hold. They are read once, however often this is asked."""
    splits: Callable[[], list[str]]
    """Those with labels: training, validation, then the rest."""
    notes: list[str] = field(default_factory=list)
    """What was found or inferred, for the user to read."""
    held_out: tuple[str, ...] = ()


def data_root(config: DataConfig) -> Path:
    if config.root:
        return config.root
    if config.format == "custom":
        raise InputError("data.root is not set. Give the folder of your images and masks with --data.")
    if config.format == "scenes":
        return cache_folder() / f"scenes-{scenes.VERSION}"
    return Path("datasets", config.format).absolute()


def open_dataset(config: DataConfig, known: LabelSpace | None = None, held_out: tuple[str, ...] = ()) -> Dataset:
    """`known` and `held_out` are a trained model's. The result then has the model's classes, in the model's order."""
    root = data_root(config)
    if config.format == "custom":
        return _open_custom(config, root, known, held_out)
    read = scenes.scenes if config.format == "scenes" else public.READERS[config.format]
    labels = scenes.LABELS if config.format == "scenes" else STANDARD_LABELS[config.format]
    if config.ignore:  # the classes keep their numbers, which published weights and servers depend on
        naming = with_ignored(naming_of(labels), config, strict=True)
        labels = replace(labels, table=table_of(naming, labels.names))

    @cache
    def samples(split: str) -> list[Sample]:
        if found := read(root, split):
            return _in_frame(found, config)
        problem = f"{root} has no '{split}' split of {config.format}" if root.is_dir() else f"{root} is not a folder"
        layout = public.LAYOUTS.get(config.format, "  {train,val}/*.png")
        raise InputError(f"{problem}. Give the dataset's folder with --data. It should hold:\n{layout}")

    if known and known.names != labels.names:
        raise InputError(f"The model's classes are not those of data.format={config.format}. Leave that key as it was.")

    def labelled_splits() -> list[str]:
        names = [config.train_split, config.val_split, *["test"] * (config.format == "camvid")]  # the rest hide theirs
        return [name for name in names if any(sample.mask for sample in read(root, name))] or names

    return Dataset(labels, samples, _surveyor(samples), labelled_splits)


def _open_custom(config: DataConfig, root: Path, known: LabelSpace | None, held_out: tuple[str, ...]) -> Dataset:
    found = find_samples(root, config)
    splits = {name: _in_frame(samples, config) for name, samples in found.splits.items()}
    held_out, notes = settle_splits(splits, config, held_out if known else None)
    labelled = [name for name, samples in splits.items() if samples[0].mask]

    def samples(split: str) -> list[Sample]:
        if (name := split_name(split)) not in splits:
            raise InputError(f"{root} has no '{split}' split. {suggest(split, splits)}")
        return splits[name]

    values, surveyed = Survey(), _surveyor(samples)
    for name in labelled:
        values.add(surveyed(name))
    labels, remarks = infer_labels(found, values, config, known)

    sizes = ", ".join(f"{name} {len(samples):,}" for name, samples in splits.items())
    notes = [f"{root}: {found.description}. Images: {sizes}.", *found.notes, *notes, *remarks]
    first = [config.train_split, config.val_split]
    others = [name for name in labelled if name not in map(split_name, first)]
    return Dataset(labels, samples, surveyed, lambda: first + others, notes, held_out)


def _surveyor(samples: Callable[[str], list[Sample]]) -> Callable[[str], Survey]:
    return cache(lambda split: survey(samples(split), f"Checking {split}"))


def _in_frame(samples: list[Sample], config: DataConfig) -> list[Sample]:
    return [replace(sample, mask_as_stored=True) for sample in samples] if config.mask_frame == "stored" else samples
