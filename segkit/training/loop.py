"""The training loop.

A step is learnt, then saved, then validated, then logged. The checkpoint carries the step's metrics, so after a kill
at any point the run picks up with no step lost or repeated, and the best weights are never ahead of the checkpoint.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from segkit.config import Config, dump_config
from segkit.core.errors import InputError, Interrupted, SegkitError, out_of_resources
from segkit.data.cache import SampleCache, budget_for
from segkit.data.loading import Batch, Stream
from segkit.data.trained import Trained
from segkit.inference.locate import ModelName, locate_model
from segkit.io.card import read_card
from segkit.io.files import write_atomically
from segkit.io.images import encode_jpeg
from segkit.io.runs import Run, default_folder
from segkit.models.fine_tuning import adopt_architecture
from segkit.models.weights import save_weights
from segkit.runtime import distributed
from segkit.runtime.console import duration, percent, progress, say
from segkit.runtime.device import Hardware
from segkit.training.journal import Journal
from segkit.training.optimizer import float_state
from segkit.training.plan import Plan, make_plan, starting_model
from segkit.training.resume import State, continued_config
from segkit.training.step import Learner
from segkit.training.stopping import stop_requests
from segkit.training.validation import validate
from segkit.views.report import write_report

_STEPS_TO_TIME = 4  # the first steps are slower
_LESS_MEMORY = (
    "Set train.checkpoint_activations=true, which keeps the result and works with --resume. Or start anew with a "
    "higher train.accumulate, or a lower train.batch_size or train.crop. The last checkpoint stands."
)
_MORE_DISK = "The last checkpoint stands. Free some space, and run again with --resume."


def train(
    config: Config,
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    init: ModelName | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Path:
    """Train, and return the run's folder: `out`, or a new one under `runs/`."""
    hardware = Hardware.choose(device, precision)
    with ExitStack() as stack:
        stack.enter_context(distributed.process_group(hardware.device))
        stack.enter_context(out_of_resources(_LESS_MEMORY, _MORE_DISK))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        run = Run(Path(out).expanduser() if out else distributed.on_first(lambda: default_folder(config.name, resume)))
        distributed.on_first(lambda: stack.enter_context(run.claim(resume)))
        state = State.read_on_each(run)
        start = distributed.on_first(lambda: locate_model(init)) if init else None
        if start:
            config = adopt_architecture(config, start)
        plan = (
            make_plan(continued_config(config, run), hardware, _so_far(run)) if state else make_plan(config, hardware)
        )
        if state and state.fingerprint not in plan.fingerprints:
            raise InputError(f"The data in {plan.config.data.root} has changed since {run.folder} began. Restore it.")

        model = starting_model(plan, start, resuming=bool(state))
        learner = Learner(model, plan.config, plan.class_weights, hardware)
        if state:
            learner.load_state_dict(state.learner)
        saved, state = state.record if state else None, None
        _Session(run, plan, learner, stack.enter_context(stop_requests())).go_on_from(saved)
        distributed.on_first(lambda: write_report([run.folder]))
    return run.folder


def _so_far(run: Run) -> Trained | None:
    """The run's classes and held-out images. A kill just after the first checkpoint leaves no weights to tell them."""
    weights = next((path for path in (run.last, run.best) if path.is_file()), None)
    return Trained.of(read_card(weights), run, is_own_folder=True) if weights else None


class _Session:
    def __init__(self, run: Run, plan: Plan, learner: Learner, stop_requested: Callable[[], bool]) -> None:
        self.run, self.plan, self.learner, self.stop_requested = run, plan, learner, stop_requested
        self.config, self.hardware = plan.config.train, learner.hardware
        self.journal: Journal  # on the first process

    def go_on_from(self, saved: dict[str, Any] | None) -> None:
        done, seconds = (saved["step"], saved["seconds"]) if saved else (0, 0.0)
        steps = range(done + 1, self.config.steps + 1)
        with ExitStack() as stack:
            logged = distributed.on_first(lambda: self._open(done, stack))
            if saved and logged < done:
                distributed.on_first(lambda: save_weights(self.run.last, self.learner.result, self.plan.card))
                self._finish_step(saved)
            batches = self._batches(steps, stack)
            advance = stack.enter_context(progress("Step", self.config.steps, "steps", done, self.learner.work_until))
            clock, smoothed = time.monotonic(), None
            for step, batch in zip(steps, batches, strict=True):
                record = self.learner.step(step, *batch)
                previous, seconds = seconds, round(seconds + time.monotonic() - clock, 4)
                record["seconds"] = seconds
                if record["loss"] is not None:
                    smoothed = 0.9 * (smoothed or record["loss"]) + 0.1 * record["loss"]
                if step == done + _STEPS_TO_TIME:
                    self._say_how_long(step, seconds - previous)
                advance(f"loss {smoothed or 0:.3f}")
                stopping = distributed.on_any(self.stop_requested(), self.hardware.device)
                if stopping or self._validates(step) or step % self.config.checkpoint_every == 0:
                    distributed.on_first(partial(self._save_state, record))
                if stopping:
                    self._stop(step)
                self._finish_step(record)
                clock = time.monotonic()

    def _open(self, done: int, stack: ExitStack) -> int:
        config, plan = self.plan.config, self.plan
        self.run.write_config(dump_config(config))
        write_atomically(self.run.contact_sheet, encode_jpeg(plan.contact_sheet), sync=False)
        if plan.card.held_out and not (done and self.run.held_out.exists()):
            write_atomically(self.run.held_out, os.fsencode("".join(f"{sample.id}\n" for sample in plan.validation)))
        self.journal = stack.enter_context(closing(Journal(self.run, done, self.config.tensorboard)))
        say(
            f"{f'Resuming after step {done}:' if done else 'Training'} {config.model.head} on {config.model.encoder}, "
            f"{len(plan.labels)} classes, {len(plan.training):,} images, on {self.hardware}, into {self.run.folder}"
        )
        return self.journal.last_step

    def _batches(self, steps: range, stack: ExitStack) -> Iterator[Batch]:
        plan, data = self.plan, self.plan.config.data
        samples = stack.enter_context(closing(SampleCache(plan.training, plan.sizes, plan.labels, budget_for(data))))
        stream = Stream(samples, plan.config)
        return stack.enter_context(closing(stream.batches(steps, data.workers, self.hardware.device)))

    def _say_how_long(self, step: int, seconds: float) -> None:
        work = self.learner.work_until
        left = seconds * (work(self.config.steps) - work(step)) / (work(step) - work(step - 1))
        say(f"It will take about {duration(left)}, and validation on top.")

    def _validates(self, step: int) -> bool:
        return step % self.config.validate_every == 0 or step == self.config.steps

    def _save_state(self, record: dict[str, Any]) -> None:
        if not all(tensor.isfinite().all() for tensor in float_state(self.learner.model)):
            raise SegkitError(
                f"Step {record['step']} made weights that are not finite, so none were saved. Lower train.lr."
            )
        State(record, self.plan.fingerprints[0], self.learner.state_dict()).save(self.run)
        save_weights(self.run.last, self.learner.result, self.plan.card)

    def _stop(self, step: int) -> None:
        raise Interrupted(f"Stopped, and saved at step {step}. Continue with --resume --out {self.run.folder}")

    def _finish_step(self, record: dict[str, Any]) -> None:
        step = record["step"]
        if self._validates(step):

            def after_image(*_: object) -> None:
                if self.stop_requested():  # the step is saved, and a scheduler will not wait for a whole split
                    self._stop(step)

            final_in = self.run if step == self.config.steps else None
            scores = validate(self.learner.result, self.plan, self.hardware, final_in, after_image)
            record = record | {key: scores[key] for key in ("miou", "pixel_accuracy")}
            say(f"Step {step}: mIoU {percent(scores['miou'])}, pixel accuracy {percent(scores['pixel_accuracy'])}")
        if distributed.rank() == 0:
            if self.journal.is_best(record):
                save_weights(self.run.best, self.learner.result, self.plan.card)
            self.journal.write(record)
