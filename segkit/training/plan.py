"""All that is settled, and all that can be refused, before the first step."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from segkit.config import Config, override
from segkit.core.bands import PHOTOS
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace
from segkit.core.scaling import for_module
from segkit.core.spec import ModelSpec
from segkit.data.check import Findings, check_dataset, describe
from segkit.data.contact_sheet import sheet_of_samples
from segkit.data.dataset import data_root, open_dataset
from segkit.data.sample import Sample
from segkit.data.sides import with_sides_checked
from segkit.data.trained import Trained
from segkit.evaluation.scores import scored_classes
from segkit.io.card import Card
from segkit.models import Segmenter, own
from segkit.models.fine_tuning import initialise_from
from segkit.runtime import distributed
from segkit.runtime.console import say
from segkit.runtime.device import Hardware
from segkit.training.defaults import pick_defaults
from segkit.training.earlier_models import before_held_out, scored_marks, with_same_held_out
from segkit.training.fingerprint import fingerprints
from segkit.training.losses import RAREST, class_weights
from segkit.training.own_parts import OwnParts
from segkit.training.teaching import Teaching, locate_teacher, plan_teaching, with_teacher_settled
from segkit.training.time_limit import seconds_a_step, with_steps_that_fit


@dataclass(frozen=True)
class Plan:
    config: Config
    labels: LabelSpace
    training: list[Sample]
    validation: list[Sample]
    sizes: dict[str, tuple[int, int]]
    """Of each image, by its key."""
    pixels: np.ndarray
    """Of each class, in the training split."""
    fingerprints: tuple[str, ...]
    """Of the data. The first is stored, and any lets a run continue."""
    card: Card
    class_weights: torch.Tensor
    draw_contact_sheet: Callable[[], np.ndarray]
    teaching: Teaching | None
    scored_marks: set[str]

    @property
    def last_validated_step(self) -> int:
        """After this step the held-out images are trained on too, and so can no longer score the model."""
        train = self.config.train
        joined_steps = round(train.held_out_share * train.steps) if self.card.held_out else 0
        return max(train.steps - joined_steps, 1)

    def card_at(self, step: int) -> Card:
        return replace(self.card, learnt_held_out=step > self.last_validated_step)


def make_plan(
    config: Config,
    parts: OwnParts,
    hardware: Hardware,
    resumed: Trained | None = None,
    begun: ModelSpec | None = None,
    init: Path | None = None,
) -> Plan:
    """`resumed` and `begun` tell of a run that continues: its reading of the data, and its model."""
    started = time.monotonic()
    if parts.model is None:
        own.check_model(config.model)  # reading the data can take minutes, so first what needs no data
    teacher = locate_teacher(config)
    dataset = parts.open_dataset(config)
    if dataset is None:
        config = override(config, {"data.root": data_root(config.data)})
        dataset = open_dataset(config.data, resumed)
        if not resumed and (earlier := init or teacher):
            dataset = with_same_held_out(dataset, earlier)
    config = config.model_copy(update={"data": dataset.config})
    splits = (config.data.train_split, config.data.val_split)
    for note in dataset.notes:
        say(note)
    findings = check_dataset(dataset, splits)
    if begun:  # its bands are settled, and format 1 had a rule for every mixture
        findings = replace(findings, problems=[found for found in findings.problems if found.kind != "mixed images"])
    findings.raise_errors()
    if notices := [problem for problem in findings.problems if problem.kind != "absent class"]:
        say(describe(notices))
    labels = dataset.labels
    if parts.model is not None:
        own.require_classes(parts.model, len(labels))
    training, validation = map(dataset.samples, splits)
    pixels = findings.pixels(splits[0])[: len(labels)]
    if unseen := [name for name, count in zip(labels.names, pixels, strict=True) if not count]:
        say(f"Never seen in training: {first_few(unseen)}.")
    from_data = _kept_from(begun) if begun else _learnt_from(findings, config, parts)
    if not resumed:
        config = with_sides_checked(config, findings)
    config, unlabelled = with_teacher_settled(config, findings, teacher)
    must_fit_time = config.train.time and "train.steps" in config.auto
    config = pick_defaults(config, findings, hardware, is_own_model=parts.model is not None, unlabelled=len(unlabelled))
    _check_batch(config)
    sizes = {key: size for survey in findings.surveys.values() for key, size in survey.sizes.items()}
    spec = ModelSpec.of(config, labels, **from_data)
    teaching = plan_teaching(config, findings, unlabelled, teacher, spec, hardware)
    if must_fit_time:
        bands = spec.bands.count
        stand_in = copy.deepcopy(parts.model) if parts.model else _build(config, len(labels), bands, pretrained=False)
        step_seconds = seconds_a_step(stand_in, spec, teaching, config, hardware)
        validated_sizes = [sizes[sample.key] for sample in validation]
        config = with_steps_that_fit(config, step_seconds, validated_sizes, spent=time.monotonic() - started)
    scored_classes(config, labels)
    # A resumed run keeps the table that it began with, though the folder may now number the same classes otherwise.
    card = Card.of(config, resumed.labels if resumed else labels, dataset.held_out, **from_data)
    card.spec.require_usable_threshold()
    return Plan(
        config,
        labels,
        training,
        validation,
        sizes,
        pixels,
        fingerprints(training, findings, card.spec.labels, teaching.contents if teaching else ()),
        card,
        class_weights(config, pixels),
        partial(sheet_of_samples, dataset, findings, card.spec.bands),
        teaching,
        scored_marks(findings),
    )


def _learnt_from(findings: Findings, config: Config, parts: OwnParts) -> dict[str, Any]:
    """The fields of the model's spec that the images decide."""
    training = findings.surveys[config.data.train_split]
    bands = findings.bands
    assert bands, "the check stops on images that share no bands"
    if parts.model is not None:
        bands = for_module(bands, parts.model.bands, training.values)
    elif config.model.module:
        bands = for_module(bands, own.build(config.model, len(findings.labels)).bands, training.values)
    if bands != PHOTOS:
        say(f"The model takes {bands}.")
    with_alpha = [found.count for found in training.values.values() if found.count - 1 in bands.stored_counts]
    if not config.data.bands and (last := max(with_alpha, default=0)):
        everything = ",".join(str(number + 1) for number in range(last))
        say(f"Band {last} is taken for opacity, and left out. To learn from it too, set data.bands={everything}.")
    return {"bands": bands, "image_size": training.typical_size(), "ground_resolution": training.ground_resolution}


def _kept_from(spec: ModelSpec) -> dict[str, Any]:
    return {"bands": spec.bands, "image_size": spec.image_size, "ground_resolution": spec.ground_resolution}


def _check_batch(config: Config) -> None:
    train = config.train
    processes = distributed.world_size()
    parts = processes * train.accumulate
    if train.batch_size % parts:
        raise InputError(
            f"train.batch_size={train.batch_size} is the total, and does not divide among {processes} processes times "
            f"train.accumulate={train.accumulate}. Make it a multiple of {parts}."
        )


def starting_model(plan: Plan, init: Path | None, hardware: Hardware, resuming: bool) -> own.Model:
    """ImageNet weights are fetched only where nothing will replace them."""
    hardware.seed(plan.config.seed)
    model = _build(plan.config, len(plan.labels), plan.card.spec.bands.count, pretrained=not (init or resuming))
    if plan.config.train.start_at_prior:
        _start_at_prior(model, plan.class_weights * torch.from_numpy(plan.pixels))
    if init and not resuming:
        initialise_from(model, plan.labels, before_held_out(init, plan.scored_marks, "--init"))
    return model


def _build(config: Config, classes: int, bands: int, pretrained: bool) -> own.Model:
    architecture = config.model if pretrained else config.model.model_copy(update={"pretrained": False})
    model = own.build(architecture, classes, bands)
    if isinstance(model, Segmenter):
        model.require_any_size()
    return model


@torch.no_grad()
def _start_at_prior(model: own.Model, mass: torch.Tensor) -> None:
    """Let the classifiers' biases predict the classes' shares.

    Otherwise the first steps turn every feature into a vote for the commonest class. A rare class is then left to be
    the absence of all features, where only its bias can raise it, and a short run never predicts it.
    """
    prior = (mass / mass.sum()).nan_to_num().clamp(min=RAREST).log()
    for layer in model.classifiers().values():
        layer.get_parameter("bias").copy_(prior - prior.mean())
