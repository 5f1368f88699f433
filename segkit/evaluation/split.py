"""Which data a trained model is scored on, and how that is read."""

import os

from segkit.config import AugmentConfig, Config, differences, load_config, override
from segkit.config.recipes import Overrides
from segkit.core.errors import InputError
from segkit.core.schema import FOLDER_KEYS
from segkit.data.check import check_dataset
from segkit.data.dataset import Dataset, open_dataset
from segkit.data.sample import Sample
from segkit.data.trained import Trained
from segkit.evaluation.scores import scored_classes
from segkit.io.card import Card
from segkit.io.runs import Run
from segkit.runtime.console import say

Folder = str | os.PathLike[str]


def open_split(config: Config, trained: Trained | None, split: str | None) -> tuple[Dataset, list[Sample]]:
    dataset = open_dataset(config.data, trained)
    split = split or config.data.val_split
    samples = dataset.samples(split)
    for note in [*dataset.notes, *dataset.passed_over]:
        say(note)
    # Mistakes that would otherwise show only after the last image.
    scored_classes(config, dataset.labels)
    if config.data.format == "custom" and samples[0].mask:  # its masks have been read already
        check_dataset(dataset, [split], needed=[split]).raise_errors()
    for sample in samples:
        sample.require_files()
    return dataset, samples


def pointed_at_data(stored: Config, overrides: Overrides, data: Folder | None) -> tuple[Config, bool]:
    """A trained model's config with these changes, and whether the folder is still the model's own."""
    root = {"data.root": data} if data else {}
    if data and stored.data.format == "python":  # it learnt from objects, and this is a folder
        stored = override(stored, {"data.format": "custom"})
    old_root = stored.data.root
    new_root = override(override(stored, overrides), root).data.root
    is_own_folder = bool(old_root and new_root and old_root.resolve() == new_root.resolve())
    # What a person chose still holds for a folder that has only moved.
    has_moved = bool(old_root and new_root and old_root.name == new_root.name and not old_root.exists())
    if not (is_own_folder or has_moved or stored.data.format == "python"):
        # The keys that described the model's folder say nothing about another. A name to ignore holds anywhere.
        names = [item for item in stored.data.ignore or () if isinstance(item, str)]
        stored = override(stored, {"data": {**dict.fromkeys(FOLDER_KEYS), "ignore": names or None}})
    return override(override(stored, overrides), root), is_own_folder


def config_for_data(card: Card, run: Run | None, overrides: Overrides, data: Folder | None) -> tuple[Config, Trained]:
    """A trained model's config, pointed at data. Weights hold no paths; those of a run take the run's."""
    run = run if run and run.exists() else None
    spec = card.spec
    stored = Config(
        data=load_config(run.config).data if run else card.data_config(),
        model=spec.architecture,
        augment=AugmentConfig(sided=spec.sided),
        test=spec.protocol,
    )
    config, is_own_folder = pointed_at_data(stored, overrides, data)
    return require_same_model(stored, config), Trained.of(card, run, is_own_folder)


def require_same_model(stored: Config, config: Config) -> Config:
    for key in differences(stored, config):
        if not key.startswith(("data.", "test.")):
            raise InputError(f"{key} cannot change once a model is trained. Override only data.* and test.* keys.")
    return config


def require_same_class_count(card: Card, dataset: Dataset) -> None:
    if len(dataset.labels) != len(card.spec.labels):
        raise InputError(
            f"The model has outputs for {len(card.spec.labels)} classes, and the data has {len(dataset.labels)}. "
            "Give the data that it was trained on, or list its classes in data.classes."
        )
