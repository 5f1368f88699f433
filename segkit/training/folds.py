"""Cross-validation: a run for each fold, so that every labelled image is scored by a model that has not seen it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from segkit.config import Config, load_config, override
from segkit.core.errors import InputError
from segkit.data.dataset import data_root, open_dataset
from segkit.evaluation import evaluate
from segkit.evaluation.score_tables import format_scores
from segkit.evaluation.scores import Scores
from segkit.inference.folds import VERSION, Folds, Record, require_one_model
from segkit.inference.locate import ModelName, locate_on_each_machine
from segkit.io.files import digest_file, write_atomically
from segkit.io.runs import Run, default_folder
from segkit.runtime import distributed
from segkit.runtime.console import say
from segkit.training.earlier_models import card_of
from segkit.training.series import series_of_runs
from segkit.training.start import train
from segkit.training.teaching import locate_teacher
from segkit.views.report import write_report


@dataclass(frozen=True)
class CrossValidation:
    folder: Path
    """As a model, it is the mean of the folds."""
    scores: Scores
    """As `evaluate` gives them: pooled over all images, with `folds`, `fold_mean` and `fold_std`."""

    def __str__(self) -> str:
        return format_scores(self.scores)


def cross_validate(
    config: Config,
    folds: int,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    init: ModelName | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> CrossValidation:
    """Divide the labelled images into folds, and for each, train on the others and score on it.

    Args:
        config: From `load_config`, for a custom folder.
        folds: How many, from 2 to 100.
        out: The folder of the runs `fold-1` and so on. By default, a new one under `runs/`.
        resume: Continue the folds in `out`.
        init: As for `train`. It must not have learnt from this dataset.
        device: As for `train`.
        precision: As for `train`.

    Returns:
        The `folder` and the `scores`. It prints as a table.
    """
    configs = _fold_configs(config, folds)
    target = Folds(Path(out).expanduser() if out else default_folder(f"{config.name}-folds", resume))
    with series_of_runs(device, precision, f"--resume --out {target.folder}"):
        init_weights = require_one_model(locate_on_each_machine(init)) if init else None
        earlier = {"--init": init_weights, "--teacher": locate_teacher(config)}
        record = Record(version=VERSION, folds=folds, init=digest_file(init_weights) if init_weights else "")
        distributed.on_first(lambda: _refuse_if_used(target, record, resume))
        marks = {mark for one in configs for mark in open_dataset(one.data).held_out}
        for option, model in earlier.items():
            if model:
                _refuse_if_it_knows(model, option, data_root(config.data), marks)

        runs = [target.run(number) for number in range(1, folds + 1)]
        if not all(run.scores.is_file() for run in runs):
            distributed.on_first(lambda: target.write(record))
        for number, (one, run) in enumerate(zip(configs, runs, strict=True), 1):
            say(f"Fold {number} of {folds}")
            # Even a finished fold: this checks that its config and its images are still the same.
            train(one, run.folder, resume=True, init=init, device=device, precision=precision)
        distributed.on_first(lambda: _finish(target, record, runs))

        scores = evaluate(target.folder, device=device, precision=precision)
        distributed.on_first(lambda: write_atomically(Run(target.folder).scores, json.dumps(scores).encode()))
    say(f"The folds are in {target.folder}, which as a MODEL is their mean; open {Run(target.folder).report}")
    return CrossValidation(target.folder, scores)


def _fold_configs(config: Config, folds: int) -> list[Config]:
    if not 2 <= folds <= 100:
        raise InputError(f"--folds is {folds}. Give a number from 2 to 100, such as 5.")
    if config.data.format != "custom":
        raise InputError(
            f"--folds divides a custom folder, and {config.data.format} has splits of its own. Leave it out, or read "
            "the folder with data.format=custom."
        )
    if config.train.held_out_share:
        say("A fold never learns from its held-out images, so train.held_out_share is set to 0.")
    shared = {"data.folds": folds, "train.held_out_share": 0}
    return [override(config, shared | {"data.fold": number}) for number in range(1, folds + 1)]


def _refuse_if_used(target: Folds, record: Record, resume: bool) -> None:
    if not target.file.is_file():
        Run(target.folder).refuse_if_used(resume=False)
        return
    begun = target.read()
    if not any(target.run(number).folder.exists() for number in range(1, begun.folds + 1)):
        return  # a start that failed before its first step
    if not resume:
        raise InputError(
            f"{target.folder} already exists, and is never overwritten. Add --resume to continue it, or choose another "
            "--out."
        )
    if begun.folds != record.folds:
        raise InputError(f"{target.folder} has {begun.folds} folds. Give --folds {begun.folds}, or another --out.")
    if begun.init != record.init:
        remedy = "Give the same --init again" if begun.init else "Leave out --init"
        raise InputError(f"The folds in {target.folder} began from other weights. {remedy}, or choose another --out.")


def _refuse_if_it_knows(model: Path, option: str, root: Path, marks: set[str]) -> None:
    """A model is known to be of this dataset by its run's folder of data, or by the images that it held out."""
    run = Run.holding(model)
    its_root = load_config(run.config).data.root if run else None
    if (its_root and its_root.resolve() == root.resolve()) or not marks.isdisjoint(card_of(model).held_out):
        raise InputError(
            f"{model} has learnt from images that the folds hold out, which would flatter their scores. Leave out "
            f"{option}, or give a model of other data."
        )


def _finish(target: Folds, record: Record, runs: list[Run]) -> None:
    target.write(record.model_copy(update={"weights": [digest_file(run.last) for run in runs]}))
    write_report([target.folder])
