"""A model's predictions, scored over a split."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from segkit.config import Config, override
from segkit.config.recipes import Overrides
from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.data.check import check_dataset
from segkit.data.dataset import Dataset, open_dataset
from segkit.data.sample import Sample
from segkit.evaluation.curve import count_levels
from segkit.evaluation.folds import across_folds, held_out_by, without_learnt
from segkit.evaluation.saved_masks import Submission
from segkit.evaluation.scores import Scores, summarise
from segkit.evaluation.split import Folder, config_for_data, open_split, require_same_class_count, require_same_model
from segkit.evaluation.tally import Tally
from segkit.inference.loading import ModelLike, OpenModel, open_model, with_protocol
from segkit.inference.predictor import Predictor
from segkit.io.sources import ArraySource
from segkit.runtime import distributed
from segkit.runtime.console import say
from segkit.runtime.threads import map_ahead

if TYPE_CHECKING:
    from segkit.data.own import Pairs


def evaluate(
    model: ModelLike,
    overrides: Overrides | Config = (),
    *,
    data: "Folder | Pairs | None" = None,
    split: str | None = None,
    submission: Folder | None = None,
    device: str = "auto",
    precision: str = "auto",
    **protocol: object,
) -> Scores:
    """Score a model, by default on its run's validation split.

    Args:
        model: As for `load`. A module that this process trained is scored with its run's data and classes.
        overrides: Changes to the `data` and `test` keys, as for `load_config`. Or a whole config, whose `data` and
            `test` sections then hold.
        data: A dataset's folder; or a torch Dataset or a list, of (image, mask).
        split: The split of the folder to score.
        submission: A new folder for the files that the benchmark's server takes.
        device: As for `load`.
        precision: As for `load`.
        **protocol: As for `load`.

    Returns:
        What `segkit evaluate --json` prints: `miou`, `pixel_accuracy`, a row for each of the `classes`, and more.
    """
    opened = _with_protocol(open_model(model, device, precision), protocol)
    card = opened.card
    if isinstance(overrides, Config):
        # What the config does not set, or leaves to `auto`, stays as it is for the model.
        overrides = overrides.model_dump(include={"data", "test"}, exclude_unset=True)
        overrides |= {f"test.{key}": value for key, value in protocol.items()}
    with distributed.process_group(opened.network.device):
        config, dataset, split = _open_data(opened, overrides, data, split)
        require_same_class_count(card, dataset)
        samples = dataset.samples(split)
        if card.has_learnt_from(dataset.held_out) and samples == dataset.samples(config.data.val_split):
            if opened.folds:
                return _cross_validated(opened, overrides, config, dataset, submission)
            opened = _before_learning_held_out(opened, device, precision)
        elif opened.folds:
            samples = without_learnt(samples, dataset, split, card)
        labels = card.spec.labels if opened.knows_its_classes else dataset.labels
        keep = None
        if submission:
            keep = distributed.on_first(lambda: Submission.start(Path(submission).expanduser(), config, dataset.labels))
        tally = tally_predictions(_predictor(opened, config, labels), samples, dataset.labels, keep=keep)
        return summarise(tally, config, labels)


def _with_protocol(opened: OpenModel, protocol: dict[str, object]) -> OpenModel:
    card = replace(opened.card, spec=with_protocol(opened.card.spec, protocol))
    return replace(opened, card=card, folds=tuple(_with_protocol(fold, protocol) for fold in opened.folds))


def _predictor(opened: OpenModel, config: Config, labels: LabelSpace) -> Predictor:
    changes = {"labels": labels, "protocol": config.test, "zoom": config.data.zoom}
    return Predictor(opened.network, opened.card.spec.model_copy(update=changes))


def _cross_validated(
    opened: OpenModel, overrides: Overrides, config: Config, dataset: Dataset, submission: Folder | None
) -> Scores:
    if submission:
        raise InputError("The folds trained on these images. For --submission, give other ones with --split or --data.")
    say("The folds trained on these images, so each is scored by the one fold that held it out, and not by their mean.")
    labels = opened.card.spec.labels
    pooled, each = Tally.empty(len(labels)), []
    for fold in opened.folds:
        of_fold, trained = config_for_data(fold.card, fold.run, overrides, config.data.root)
        tally = tally_predictions(_predictor(fold, of_fold, labels), held_out_by(trained, dataset), dataset.labels)
        pooled.add(tally)
        each.append(summarise(tally, config, labels))
    return summarise(pooled, config, labels) | across_folds(each)


def _before_learning_held_out(opened: OpenModel, device: str, precision: str) -> OpenModel:
    if not (opened.run and opened.run.validated.is_file()):
        raise InputError(
            "This model has learnt from the images that its run held out, so a score on them would flatter it. Score "
            "its run's folder, or give other images with --data or --split. To score the final model on held-out "
            "images, train it with train.held_out_share=0."
        )
    say(f"The model has learnt from its held-out images, so {opened.run.validated} is scored, which has not.")
    return open_model(opened.run.validated, device, precision)


def _open_data(
    opened: OpenModel, overrides: Overrides, data: "Folder | Pairs | None", split: str | None
) -> tuple[Config, Dataset, str]:
    """With the name of the split to score."""
    card = opened.card
    if data is None or isinstance(data, str | os.PathLike):
        config, trained = config_for_data(card, opened.run, overrides, data)
        if opened.folds and split == config.data.train_split and open_dataset(config.data, trained).held_out:
            split = None  # every training image is one that some fold held out
        dataset, _ = open_split(config, trained if opened.knows_its_classes else None, split)
        return config, dataset, split or config.data.val_split
    from segkit.data.own import open_own_dataset, with_own_data

    config = with_own_data(config_for_data(card, opened.run, (), None)[0])
    if card.data_config().format != "python":  # what it ignored were values of its files, and these are indices
        config = override(config, {"data.ignore": None})
    config = require_same_model(config, with_own_data(override(config, overrides)))
    labels = card.spec.labels if opened.knows_its_classes else None
    dataset = open_own_dataset({"val": data}, config.data, labels, fewest_classes=len(card.spec.labels))
    check_dataset(dataset, ["val"], needed=["val"]).raise_errors()
    return config, dataset, "val"


def tally_predictions(
    predictor: Predictor,
    samples: Sequence[Sample],
    labels: LabelSpace,
    *,
    full: bool = True,
    keep: Callable[[Sample, np.ndarray], None] | None = None,
) -> Tally:
    """Each process predicts its share, and all get the total. `keep` is shown each prediction."""

    def read(sample: Sample) -> tuple[Sample, ArraySource, np.ndarray]:
        return sample, *sample.read_source(labels)

    def tallies(share: Sequence[Sample]) -> Iterator[Tally]:
        for sample, image, truth in map_ahead(read, share):
            predicted, tally = _tally_one(predictor, sample, image, truth, labels, full)
            if keep:
                keep(sample, predicted)
            yield tally

    share = distributed.shard(samples)
    total = Tally.empty(len(labels))
    for part in distributed.on_each(lambda: Tally.total(tallies(share), len(share), len(labels))):
        total.add(part)
    return total


def _tally_one(
    predictor: Predictor, sample: Sample, image: ArraySource, truth: np.ndarray, labels: LabelSpace, full: bool
) -> tuple[np.ndarray, Tally]:
    positive = predictor.labels.positive
    if positive is None or not full:
        predicted = predictor.classes(image)
        return predicted, Tally.of(sample, truth, predicted, labels, full)
    predicted, confidence = map(np.asarray, predictor.predict_with_confidence(image))
    tally = Tally.of(sample, truth, predicted, labels, full)
    return predicted, replace(tally, levels=count_levels(truth, predicted, confidence, positive))
