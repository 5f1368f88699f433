"""From a recipe's `data` section to classes and samples."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from segkit.config import DataConfig
from segkit.core.errors import InputError, suggest
from segkit.core.labels import LabelSpace
from segkit.core.standard_labels import STANDARD_LABELS
from segkit.data.choice import Choice
from segkit.data.custom.names import split_name
from segkit.data.custom.reading import read_folder
from segkit.data.custom.values.table import naming_of, table_of, with_ignored
from segkit.data.inspector import inspector_for
from segkit.data.sample import Decoding, Sample
from segkit.data.sources import public, scenes
from segkit.data.survey import Survey, survey
from segkit.data.trained import Trained
from segkit.io.files import cache_folder


@dataclass(frozen=True)
class Dataset:
    config: DataConfig
    """With the keys that were inferred."""
    labels: LabelSpace
    samples: Callable[[str], list[Sample]]
    """The samples of a split; a missing split is an error."""
    survey: Callable[[str], Survey]
    """What a split's files hold. They are read once, however often this is asked."""
    splits: Callable[[], list[str]]
    """Those with labels: training, validation, then the rest."""
    notes: list[str] = field(default_factory=list)
    """What was found or inferred, for the user to read."""
    passed_over: list[str] = field(default_factory=list)
    """Sentences about the files that are not used."""
    held_out: tuple[str, ...] = ()
    choice_for: Callable[[str, str], Choice | None] = field(default=lambda kind, message: None)
    """For a kind of problem and its message, the readings that get past it."""
    unlabelled: list[Sample] = field(default_factory=list)
    """The images in a custom folder's `unlabelled/`. `segkit.data.unlabelled` says which of them may be used."""

    def samples_or_none(self, split: str) -> list[Sample]:
        """Empty where there is no such split."""
        with suppress(InputError, KeyError):  # a user's own datasets are in a dictionary
            return self.samples(split)
        return []


def data_root(config: DataConfig) -> Path:
    if config.format == "python":
        raise InputError(
            "The run's data was given as Python objects. Give them again: as data=(train_set, val_set) to "
            "segkit.train, or as data=val_set to segkit.evaluate. A model can also be scored with --data."
        )
    if config.root:
        return config.root
    if config.format == "custom":
        raise InputError("data.root is not set. Give the folder of your images and masks with --data, or as data=.")
    if config.format == "scenes":
        return cache_folder() / f"scenes-{scenes.VERSION}"
    return Path("datasets", config.format).absolute()


def open_dataset(config: DataConfig, trained: Trained | None = None) -> Dataset:
    """For a trained model, the result has the model's classes, in the model's order."""
    root = data_root(config)
    if config.format == "custom":
        return _open_custom(config, root, trained)
    read = scenes.scenes if config.format == "scenes" else public.READERS[config.format]
    labels = scenes.LABELS if config.format == "scenes" else STANDARD_LABELS[config.format]
    if config.ignore:  # the classes keep their numbers, which published weights and servers depend on
        naming = with_ignored(naming_of(labels), config, strict=True)
        labels = replace(labels, table=table_of(naming, labels.names))

    @cache
    def samples(split: str) -> list[Sample]:
        if found := read(root, split):
            return [replace(sample, decoding=Decoding(config.mask_frame)) for sample in found]
        problem = f"{root} has no '{split}' split of {config.format}" if root.is_dir() else f"{root} is not a folder"
        layout = public.LAYOUTS.get(config.format, "  {train,val}/*.png")
        raise InputError(f"{problem}. Give the dataset's folder with --data. It should hold:\n{layout}")

    if trained and trained.labels.names != labels.names:
        raise InputError(f"The model's classes are not those of data.format={config.format}. Leave that key as it was.")

    def labelled_splits() -> list[str]:
        names = [config.train_split, config.val_split, *["test"] * (config.format == "camvid")]  # the rest hide theirs
        return [name for name in names if any(sample.mask for sample in read(root, name))] or names

    return Dataset(config, labels, samples, _surveyor(root, samples, labels), labelled_splits)


def _open_custom(config: DataConfig, root: Path, trained: Trained | None) -> Dataset:
    try:
        folder = read_folder(root, config, trained, inspector_for(root))
    except Choice as choice:
        raise choice.about(config, trained) from None

    def samples(split: str) -> list[Sample]:
        if (name := split_name(split)) not in folder.splits:
            raise InputError(f"{root} has no '{split}' split. {suggest(split, folder.splits)}")
        return folder.splits[name]

    def choice_for(kind: str, message: str) -> Choice | None:
        readings = folder.remedies(kind)
        return Choice(message, readings).about(config, trained) if readings else None

    first = [config.train_split, config.val_split]
    others = [name for name, own in folder.splits.items() if own[0].mask and name not in map(split_name, first)]
    return Dataset(
        folder.config,
        folder.labels,
        samples,
        _surveyor(root, samples, folder.labels),
        lambda: first + others,
        folder.notes,
        folder.passed_over,
        folder.held_out,
        choice_for,
        folder.unlabelled,
    )


def _surveyor(root: Path, samples: Callable[[str], list[Sample]], labels: LabelSpace) -> Callable[[str], Survey]:
    return cache(lambda split: survey(samples(split), labels, inspector_for(root)))
