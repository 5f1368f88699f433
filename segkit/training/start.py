"""`train`: from a config, and any parts of the user's own, to a finished run."""

import os
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import nn

from segkit.config import Config, override
from segkit.core.errors import InputError, out_of_resources
from segkit.core.spec import ModelSpec
from segkit.data.own import Pairs
from segkit.data.trained import Trained
from segkit.inference.folds import require_one_model
from segkit.inference.locate import ModelName, locate_on_each_machine
from segkit.io.card import read_card
from segkit.io.runs import Run, default_folder
from segkit.models.fine_tuning import adopt_architecture
from segkit.models.own import Model
from segkit.models.wrapper import OwnModel
from segkit.runtime import distributed
from segkit.runtime.device import Hardware
from segkit.runtime.stopping import stop_requests
from segkit.training.loop import TrainingLoop
from segkit.training.losses import Loss
from segkit.training.objectives import Criterion, objective_for
from segkit.training.own_loss import LossFunction, OwnLoss
from segkit.training.own_parts import OwnParts
from segkit.training.plan import Plan, make_plan, starting_model
from segkit.training.resume import State, continued_config
from segkit.training.step import Learner
from segkit.views.report import write_report

_LESS_MEMORY = (
    "Set train.checkpoint_activations=true, which keeps the result and works with --resume. Or start anew with a "
    "higher train.accumulate, or a lower train.batch_size or train.crop. The last checkpoint stands."
)
_MORE_DISK = "The last checkpoint stands. Free some space, and run again with --resume."


def train(
    config: Config,
    out: str | os.PathLike[str] | None = None,
    *,
    model: nn.Module | None = None,
    loss: LossFunction | None = None,
    data: tuple[Pairs, Pairs] | None = None,
    resume: bool = False,
    init: ModelName | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Path:
    """Train a model, validate it, and write its weights, scores and report.

    Args:
        config: From `load_config`.
        out: The run's folder. By default, a new one under `runs/`.
        model: Your own module, in place of the config's. It maps floats [B,bands,H,W] from 0 to 1 to logits
            [B,K,h,w]. It is trained in place, and ends with the run's last weights.
        loss: Your own function of logits [B,K,H,W] and int64 masks [B,H,W], in place of the config's. It must ignore
            the pixels that are 255, or its own `ignore_index` if it has one.
        data: Your own training and validation sets, in place of the config's: each a torch Dataset or a list, of
            (image, mask).
        resume: Continue the run in `out`, or start it if it has no checkpoint. Give the same parts of your own again.
        init: A run folder, weights file or `zoo/` name, whose weights to start from.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        precision: `auto` for the fastest, or `fp32`, `bf16` or `fp16`.

    Returns:
        The run's folder.
    """
    if not isinstance(config, Config):
        raise InputError(f"train takes a config, and not {config!r:.80}. Make one with segkit.load_config.")
    if isinstance(out, nn.Module):
        raise InputError("The second argument of train is the run's folder. Give your module as model=.")
    if model is not None and init:
        raise InputError("init= does not go with model=. Load the weights into your module first, and drop init=.")
    hardware = Hardware.choose(device, precision)
    with ExitStack() as stack:
        stack.enter_context(distributed.process_group(hardware.device))
        stack.enter_context(out_of_resources(_LESS_MEMORY, _MORE_DISK))
        stack.enter_context(hardware.own_random_state())
        parts = OwnParts(model, loss, data)
        config = parts.named_in(config)
        if config.train.time:  # the steps are then measured, or taken from the run that continues
            config = override(config, {"train.steps": "auto", "train.validate_every": "auto"})
        run = Run(Path(out).expanduser() if out else distributed.on_first(lambda: default_folder(config.name, resume)))
        distributed.on_first(lambda: stack.enter_context(run.claim(resume)))
        init_weights = require_one_model(locate_on_each_machine(init)) if init else None
        if init_weights:
            config = adopt_architecture(config, init_weights)
        _train_in(run, config, parts, init_weights, hardware)
        distributed.on_first(lambda: write_report([run.folder]))
    return run.folder


def _train_in(run: Run, config: Config, parts: OwnParts, init: Path | None, hardware: Hardware) -> None:
    state = State.read_on_each(run)
    if state:
        plan = make_plan(continued_config(config, run), parts, hardware, *_trained_so_far(run))
        if state.fingerprint not in plan.fingerprints:
            place = f" in {plan.config.data.root}" if plan.config.data.root else ""
            place += ", or the teacher," if plan.config.teacher.model else ""
            raise InputError(f"The data{place} has changed since {run.folder} began. Restore it.")
    else:
        plan = make_plan(config, parts, hardware, init=init)

    model = parts.model or starting_model(plan, init, hardware, resuming=bool(state))
    objective = objective_for(_criterion(plan, model, parts.loss, hardware.device), plan.config)
    with parts.lending_the_model(plan.card, run):
        learner = Learner(model, objective, plan.config, hardware)
        last_record = state.restore(learner, run) if state else None
        del state  # it holds a second copy of every tensor
        with stop_requests() as stop_requested:
            TrainingLoop(run, plan, learner, stop_requested).go_on_from(last_record)
        model.load_state_dict(learner.result.state_dict())


def _criterion(plan: Plan, model: Model, function: LossFunction | None, device: torch.device) -> Criterion:
    if function is not None:
        return OwnLoss(function, plan.config, device, isinstance(model, OwnModel) and model.is_sigmoid)
    return Loss(plan.config, plan.class_weights, device)


def _trained_so_far(run: Run) -> tuple[Trained | None, ModelSpec | None]:
    """The run's classes, held-out images and bands. A kill just after the first checkpoint leaves no weights."""
    weights = next((path for path in (run.last, run.best) if path.is_file()), None)
    if not weights:
        return None, None
    card = read_card(weights)
    return Trained.of(card, run, is_own_folder=True), card.spec
