"""All that is settled, and all that can be refused, before the first step."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from segkit import distributed
from segkit.card import Card
from segkit.config import Config, override
from segkit.console import say
from segkit.data.check import check_dataset, describe
from segkit.data.dataset import data_root, open_dataset
from segkit.data.defaults import pick_defaults
from segkit.data.sample import Sample
from segkit.errors import InputError, some
from segkit.evaluation.scores import scored_classes
from segkit.files import digest
from segkit.labels import LabelSpace
from segkit.models import Segmenter
from segkit.models.fine_tuning import initialise_from
from segkit.models.segmenter import check_architecture
from segkit.ops.hardware import Hardware
from segkit.training.losses import RAREST, class_weights


@dataclass(frozen=True)
class Plan:
    config: Config
    labels: LabelSpace
    training: list[Sample]
    validation: list[Sample]
    sizes: dict[str, tuple[int, int]]
    """Of each training image, by its path."""
    pixels: np.ndarray
    """Of each class, in the training split."""
    fingerprint: str
    """Of the data, wherever it lies."""
    held_out: tuple[str, ...]
    class_weights: torch.Tensor

    @property
    def card(self) -> Card:
        return Card(self.config, self.labels, self.held_out)


def make_plan(config: Config, hardware: Hardware) -> Plan:
    check_architecture(config.model)  # reading the data can take minutes, so first what needs no data
    config = override(config, {"data.root": data_root(config.data)})
    dataset = open_dataset(config.data)
    splits = (config.data.train_split, config.data.val_split)
    for note in dataset.notes:
        say(note)
    findings = check_dataset(dataset, splits, config.data)
    findings.raise_errors()
    if leaks := [problem for problem in findings.problems if problem.kind != "absent class"]:
        say(describe(leaks))
    labels, (training, validation) = dataset.labels, map(dataset.samples, splits)
    pixels = findings.pixels(splits[0])[: len(labels)]
    if not pixels.all():
        say(f"Never seen in training: {some([n for n, count in zip(labels.names, pixels, strict=True) if not count])}.")
    config = pick_defaults(config, findings, hardware)
    _check_batch(config)
    scored_classes(config, labels)
    contents = [content for found in findings.surveys.values() for content in sorted(found.contents.values())]
    fingerprint = digest([*(sample.id for sample in training), str(pixels.tolist()), str(labels), *contents])
    sizes, weights = findings.surveys[splits[0]].sizes, class_weights(config, pixels)
    return Plan(config, labels, training, validation, sizes, pixels, fingerprint, dataset.held_out, weights)


def _check_batch(config: Config) -> None:
    train, processes = config.train, distributed.world_size()
    parts = processes * train.accumulate
    if train.batch_size % parts:
        raise InputError(
            f"train.batch_size={train.batch_size} is the total, and does not divide among {processes} processes times "
            f"train.accumulate={train.accumulate}. Make it a multiple of {parts}."
        )


def starting_model(plan: Plan, init: Path | None, resuming: bool) -> Segmenter:
    """ImageNet weights are fetched only where nothing will replace them."""
    config = plan.config.model.model_copy(update={"pretrained": False}) if init or resuming else plan.config.model
    torch.manual_seed(plan.config.seed)
    model = Segmenter(config, len(plan.labels))
    if plan.config.train.start_at_prior:
        _start_at_prior(model, plan.class_weights * torch.from_numpy(plan.pixels))
    if init and not resuming:
        initialise_from(model, plan.labels, init)
    return model


@torch.no_grad()
def _start_at_prior(model: Segmenter, mass: torch.Tensor) -> None:
    """Let the classifiers' biases predict the classes' shares.

    Otherwise the first steps turn every feature into a vote for the commonest class. A rare class is then left to be
    the absence of all features, where only its bias can raise it, and a short run never predicts it.
    """
    prior = (mass / mass.sum()).nan_to_num().clamp(min=RAREST).log()
    for layer in model.classifiers().values():
        layer.get_parameter("bias").copy_(prior - prior.mean())
