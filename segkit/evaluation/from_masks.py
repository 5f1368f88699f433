"""Masks that were saved earlier, scored over a split."""

from pathlib import Path

from segkit.config import load_config, override
from segkit.config.recipes import Overrides
from segkit.core.errors import InputError
from segkit.data.sample import Sample
from segkit.data.trained import Trained
from segkit.evaluation.saved_masks import find_predictions, read_prediction
from segkit.evaluation.scores import Scores, summarise
from segkit.evaluation.split import Folder, open_split, pointed_at_data
from segkit.evaluation.tally import Tally
from segkit.inference.folds import Folds
from segkit.io.card import read_card
from segkit.io.runs import Run
from segkit.runtime.threads import map_ahead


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
    if (folds := Folds(run.folder)).file.is_file():
        raise InputError(f"Each fold in {run.folder} has its own splits. Give one, such as {folds.run(1).folder}.")
    if run.last.is_file():
        config, is_own_folder = pointed_at_data(load_config(recipe), overrides, data)
        trained = Trained.of(read_card(run.weights()), run, is_own_folder)
    else:
        config = override(load_config(recipe, overrides), {"data.root": data} if data else {})
        trained = None
    dataset, samples = open_split(config, trained, split)
    files = find_predictions(Path(predictions).expanduser(), samples)
    labels = dataset.labels

    def count(sample: Sample) -> Tally:
        truth = sample.read_classes(labels)
        predicted = read_prediction(files[sample.image], sample, truth, labels)
        return Tally.of(sample, truth, predicted, labels, full=True)

    return summarise(Tally.total(map_ahead(count, samples), len(samples), len(labels)), config, labels)
