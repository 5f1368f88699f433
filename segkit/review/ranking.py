"""From a model and its data to the two rankings."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from segkit.config import Config
from segkit.config.recipes import Overrides
from segkit.data.check import check_dataset
from segkit.data.dataset import Dataset, data_root, open_dataset
from segkit.data.sample import Sample
from segkit.data.unlabelled import usable_unlabelled
from segkit.evaluation.split import config_for_data, require_same_class_count
from segkit.inference.loading import ModelLike, open_model
from segkit.inference.predictor import Predictor
from segkit.review.evidence import Evidence, Examiner
from segkit.review.picking import rank_by_gain
from segkit.review.suspects import Suspicion, suspicions
from segkit.review.viewer import Viewer
from segkit.runtime.console import say


class Labelled(NamedTuple):
    sample: Sample
    split: str
    is_learnt: bool
    """The model was trained on it."""


class Suspect(NamedTuple):
    sample: Sample
    split: str
    suspicion: Suspicion


class Pick(NamedTuple):
    sample: Sample
    score: float


@dataclass(frozen=True)
class Subject:
    """What is reviewed: a model, and a dataset in the model's classes."""

    config: Config
    dataset: Dataset
    viewer: Viewer
    labelled: list[Labelled]
    unlabelled: list[Sample]

    @property
    def root(self) -> Path:
        return data_root(self.config.data)


@dataclass(frozen=True)
class Rankings:
    suspects: list[Suspect]
    picks: list[Pick]
    examiner: Examiner
    evidence: list[Evidence]
    """In the order of the subject's labelled images."""


def open_subject(
    model: ModelLike, overrides: Overrides, data: str | os.PathLike[str] | None, device: str, precision: str
) -> Subject:
    opened = open_model(model, device, precision)
    card = opened.card
    config, trained = config_for_data(card, opened.run, overrides, data)
    dataset = open_dataset(config.data, trained if opened.knows_its_classes else None)
    for note in [*dataset.notes, *dataset.passed_over]:
        say(note)
    require_same_class_count(card, dataset)
    splits = [split for split in dict.fromkeys(dataset.splits()) if dataset.samples_or_none(split)]
    check_dataset(dataset, splits, needed=splits).raise_errors()

    learnt_splits = {config.data.train_split}
    if card.has_learnt_from(dataset.held_out):
        learnt_splits.add(config.data.val_split)
    by_key: dict[str, Labelled] = {}
    for split in splits:
        for sample in dataset.samples(split):
            by_key.setdefault(sample.key, Labelled(sample, split, split in learnt_splits))
    spec = card.spec.model_copy(update={"protocol": config.test, "zoom": config.data.zoom})
    viewer = Viewer(Predictor(opened.network, spec), dataset.labels)
    unlabelled = [found.sample for found in usable_unlabelled(config.data, dataset, spec.bands)]
    return Subject(config, dataset, viewer, list(by_key.values()), unlabelled)


def rank(subject: Subject) -> Rankings:
    labelled = subject.labelled
    samples = [one.sample for one in labelled]
    examiner = Examiner(subject.viewer, samples)
    evidence, regions = zip(*examiner.examine_labelled(samples), strict=True)

    found = suspicions(evidence, [one.is_learnt for one in labelled], subject.dataset.labels.names)
    suspects = [Suspect(one.sample, one.split, suspicion) for one, suspicion in zip(labelled, found, strict=True)]
    suspects.sort(key=lambda suspect: -suspect.suspicion.score)

    picks = []
    if subject.unlabelled:
        # Images that only score the model teach it nothing, so they meet no demand.
        taught = [own for one, own in zip(labelled, regions, strict=True) if one.is_learnt]
        gains = rank_by_gain(list(examiner.examine_unlabelled(subject.unlabelled)), taught)
        picks = [Pick(subject.unlabelled[index], gain) for index, gain in gains]
    return Rankings(suspects, picks, examiner, list(evidence))
