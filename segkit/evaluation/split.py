"""A Predictor, or saved masks, scored over a split."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from segkit.config import Config, differences, load_config, override
from segkit.config.recipes import Overrides
from segkit.core.errors import InputError
from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.schema import FOLDER_KEYS
from segkit.data.check import check_dataset
from segkit.data.dataset import Dataset, open_dataset
from segkit.data.sample import Sample
from segkit.data.trained import Trained
from segkit.evaluation.saved_masks import Submission, find_predictions, read_prediction
from segkit.evaluation.scores import Scores, scored_classes, summarise
from segkit.evaluation.tally import Tally
from segkit.io.card import Card, read_card
from segkit.io.images import read_image
from segkit.io.runs import Run
from segkit.runtime import distributed
from segkit.runtime.console import progress, say
from segkit.runtime.threads import map_ahead

if TYPE_CHECKING:
    from segkit.inference import Predictor

Folder = str | os.PathLike[str]


def evaluate(
    model: Folder,
    overrides: Overrides = (),
    *,
    data: Folder | None = None,
    split: str | None = None,
    submission: Folder | None = None,
    device: str = "auto",
    precision: str = "auto",
    **protocol: object,
) -> Scores:
    """Score a model on a split, by default its run's validation split. `protocol` is as for `segkit.load`."""
    from segkit.inference import Predictor, load  # `score` needs no torch

    predictor = load(model, device=device, precision=precision, **protocol)
    config, trained = config_for_data(model, predictor.card, overrides, data)
    predictor = Predictor(predictor.network, replace(predictor.card, config=config), predictor.hardware)
    with distributed.process_group(predictor.hardware.device):
        dataset, samples = open_split(config, trained, split)
        keep = None
        if submission:
            keep = distributed.on_first(lambda: Submission.start(Path(submission).expanduser(), config, dataset.labels))
        return summarise(tally_predictions(predictor, samples, dataset.labels, keep=keep), config, predictor.labels)


def score(
    recipe: Folder,
    predictions: Folder,
    overrides: Overrides = (),
    *,
    data: Folder | None = None,
    split: str | None = None,
) -> Scores:
    """Score saved class-index masks against a recipe's or a run's data."""
    run = Run(Path(recipe).expanduser())
    if run.last.is_file():
        config, is_own = _on_data(load_config(recipe), overrides, data)
        trained = Trained.of(read_card(run.weights()), run, is_own)
    else:
        config, trained = override(load_config(recipe, overrides), {"data.root": data} if data else {}), None
    dataset, samples = open_split(config, trained, split)
    files = find_predictions(Path(predictions).expanduser(), samples)

    def count(sample: Sample) -> Tally:
        truth = sample.read_classes(dataset.labels)
        return Tally.of(sample, truth, read_prediction(files[sample.id], truth, dataset.labels), dataset.labels, True)

    return summarise(_total(map_ahead(count, samples), len(samples), dataset.labels), config, dataset.labels)


def tally_predictions(
    predictor: "Predictor",
    samples: Sequence[Sample],
    labels: LabelSpace,
    *,
    full: bool = True,
    keep: Callable[[Sample, np.ndarray], None] | None = None,
) -> Tally:
    """Each process predicts its share, and all get the total. `keep` is shown each prediction."""

    def read(sample: Sample) -> tuple[Sample, np.ndarray, np.ndarray]:
        if sample.mask is None:
            image = read_image(sample.image)
            return sample, image, np.full(image.shape[:2], IGNORE, np.uint8)
        return sample, *sample.read(labels)

    def tallies(share: Sequence[Sample]) -> Iterator[Tally]:
        for sample, image, truth in map_ahead(read, share):
            predicted = predictor.predict(image)
            if keep:
                keep(sample, predicted)
            yield Tally.of(sample, truth, predicted, labels, full)

    share, total = distributed.shard(samples), Tally.empty(len(labels))
    for part in distributed.on_each(lambda: _total(tallies(share), len(share), labels)):
        total.add(part)
    return total


def _total(tallies: Iterable[Tally], count: int, labels: LabelSpace) -> Tally:
    total = Tally.empty(len(labels))
    with progress("Scoring", count) as advance:
        for tally in tallies:
            total.add(tally)
            advance()
    return total


def open_split(config: Config, trained: Trained | None, split: str | None) -> tuple[Dataset, list[Sample]]:
    dataset, split = open_dataset(config.data, trained), split or config.data.val_split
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


def _on_data(stored: Config, overrides: Overrides, data: Folder | None) -> tuple[Config, bool]:
    """A trained model's config with these changes, and whether the data is still the model's own."""
    root = {"data.root": data} if data else {}
    own, now = stored.data.root, override(override(stored, overrides), root).data.root
    is_own = bool(own and now and own.resolve() == now.resolve())
    if not is_own:
        # The keys that described the model's folder say nothing about another. What a person chose still holds for a
        # folder that has only moved, and a name to ignore holds anywhere.
        has_moved = bool(own and now and own.name == now.name and not own.exists())
        names = [item for item in stored.data.ignore or () if isinstance(item, str)]
        unset = {} if has_moved else {**dict.fromkeys(FOLDER_KEYS), "ignore": names or None}
        stored = override(stored, {"data": unset})
    return override(override(stored, overrides), root), is_own


def config_for_data(model: Folder, card: Card, overrides: Overrides, data: Folder | None) -> tuple[Config, Trained]:
    """A trained model's config, pointed at data. Weights hold no paths; those in a run's folder take the run's."""
    path, stored = Path(model).expanduser(), card.config
    run = Run(path if path.is_dir() else path.parent)
    is_in_run = path in (run.folder, run.best, run.last) and run.exists()
    if is_in_run:
        stored = stored.model_copy(update={"data": load_config(run.config).data})
    config, is_own = _on_data(stored, overrides, data)
    for key in differences(stored, config):
        if not key.startswith(("data.", "test.")):
            raise InputError(f"{key} cannot change once a model is trained. Override only data.* and test.* keys.")
    return config, Trained.of(card, run if is_in_run else None, is_own)
