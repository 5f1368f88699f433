"""A run that starts or learns from an earlier model must not be scored on images which that model has learnt."""

from pathlib import Path

from segkit.core.errors import InputError
from segkit.data.dataset import Dataset, open_dataset
from segkit.data.trained import Trained
from segkit.inference.loading import open_model
from segkit.io.card import Card, read_card
from segkit.io.runs import Run


def card_of(model: Path) -> Card:
    return read_card(model) if model.suffix == ".safetensors" else open_model(model, "auto", "auto").card


def with_same_held_out(dataset: Dataset, model: Path) -> Dataset:
    """Hold out what the earlier model did, if those images are here. Once labels are added, the choice would differ."""
    if not dataset.held_out or dataset.config.folds:
        return dataset
    earlier = Trained.of(card_of(model), Run.holding(model), is_own_folder=False)
    if earlier.held_out in ((), dataset.held_out):
        return dataset
    again = open_dataset(dataset.config, Trained(dataset.labels, earlier.held_out, earlier.held_out_ids))
    return again if again.held_out else dataset


def before_held_out(weights: Path, held_out: tuple[str, ...], option: str) -> Path:
    """These weights, or their run's from before it learnt from the images that will score this run."""
    if not card_of(weights).has_learnt_from(held_out):
        return weights
    run = Run.holding(weights)
    if not (run and run.validated.is_file()):
        raise InputError(
            f"{weights} has learnt from the images that this run holds out, which would flatter its score. Give "
            f"{option} the folder of its run, or add a validation split of new images to the data."
        )
    return run.validated
