"""A run that starts or learns from an earlier model must not be scored on images which that model has learnt."""

from collections.abc import Collection
from pathlib import Path

from segkit.core.errors import InputError
from segkit.data.check import Findings
from segkit.data.dataset import Dataset, open_dataset
from segkit.data.trained import Trained
from segkit.inference.folds import Folds
from segkit.inference.loading import open_model
from segkit.io.card import Card, read_card
from segkit.io.runs import Run


def card_of(model: Path) -> Card:
    return read_card(model) if model.suffix == ".safetensors" else open_model(model, "auto", "auto").card


def with_same_held_out(dataset: Dataset, model: Path) -> Dataset:
    """Hold out what the earlier model did, if those images are here. Once labels are added, the choice would differ."""
    if not dataset.held_out or dataset.config.folds:
        return dataset
    model = _first_fold(model) or model
    earlier = Trained.of(card_of(model), Run.holding(model), is_own_folder=False)
    if earlier.held_out in ((), dataset.held_out):
        return dataset
    again = open_dataset(dataset.config, Trained(dataset.labels, earlier.held_out, earlier.held_out_ids))
    return again if again.held_out else dataset


def scored_marks(findings: Findings) -> set[str]:
    """Those by which an earlier model would know the images that score this run."""
    dataset = findings.dataset
    return {*dataset.held_out, *findings.surveys[dataset.config.val_split].contents.values()}


def before_held_out(model: Path, scored: Collection[str], option: str) -> Path:
    """This model if it has not learnt from the `scored` images, or else the weights beside it that have not."""
    if not card_of(model).has_learnt_from(scored):
        return model
    run = Run.holding(model)
    if run and run.validated.is_file():
        return run.validated
    first_fold = _first_fold(model)
    if first_fold and set(card_of(model).held_out).intersection(scored) <= set(card_of(first_fold).held_out):
        return first_fold
    raise InputError(
        f"{model} has learnt from the images that this run holds out, which would flatter its score. Give {option} "
        "the folder of a single run, or give the data a validation split of new images."
    )


def _first_fold(model: Path) -> Path | None:
    folds = Folds.of_file(model)
    return folds.weights()[0] if folds else None
