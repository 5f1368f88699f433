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

from segkit.config import dump_config
from segkit.core.errors import Interrupted, SegkitError
from segkit.core.resize import Size
from segkit.data.cache import SampleCache, budget_for
from segkit.data.loading import Batch, Stream
from segkit.data.sample import Sample
from segkit.io.files import write_atomically
from segkit.io.image_encoding import encode_jpeg
from segkit.io.runs import Run
from segkit.models.weights import save_weights
from segkit.runtime import distributed
from segkit.runtime.console import duration, percent, progress, say
from segkit.training.journal import Journal
from segkit.training.optimizer import float_state
from segkit.training.plan import Plan
from segkit.training.resume import State
from segkit.training.step import Learner
from segkit.training.teaching import Teaching
from segkit.training.validation import validate

_STEPS_TO_TIME = 4  # the first steps are slower


class TrainingLoop:
    def __init__(self, run: Run, plan: Plan, learner: Learner, stop_requested: Callable[[], bool]) -> None:
        self.run, self.plan, self.learner, self.stop_requested = run, plan, learner, stop_requested
        self.config, self.hardware = plan.config.train, learner.hardware
        self.journal: Journal  # on the first process

    def go_on_from(self, saved: dict[str, Any] | None) -> None:
        """`saved` is the line of metrics of the checkpoint's step, if the run has one."""
        done = saved["step"] if saved else 0
        with ExitStack() as stack:
            logged = distributed.on_first(lambda: self._open(done, stack))
            if saved and logged < done:
                distributed.on_first(lambda: self._save_weights(self.run.last, done))
                self._finish_step(saved)
            steps = range(done + 1, self.config.steps + 1)
            self._train(steps, self._batches(steps, stack), seconds=saved["seconds"] if saved else 0.0)

    def _train(self, steps: range, batches: Iterator[Batch], seconds: float) -> None:
        """`seconds` counts loading and learning, and not saving or validation."""
        done, smoothed_loss = steps.start - 1, None
        with progress("Step", self.config.steps, "steps", done, self.learner.work_until) as advance:
            for step in steps:
                started = time.monotonic()
                record = self.learner.step(step, next(batches))
                step_seconds = time.monotonic() - started
                record["seconds"] = seconds = round(seconds + step_seconds, 4)
                if record["loss"] is not None:
                    smoothed_loss = 0.9 * (smoothed_loss or record["loss"]) + 0.1 * record["loss"]
                if step == done + _STEPS_TO_TIME:
                    self._say_how_long(step, step_seconds)
                advance(f"loss {smoothed_loss or 0:.3f}")
                stopping = distributed.on_any(self.stop_requested(), self.hardware.device)
                is_due = step % self.config.checkpoint_every == 0 or step == self.config.steps
                if stopping or is_due or self._validates(step):
                    distributed.on_first(partial(self._save_state, record))
                if stopping:
                    self._stop(step)
                self._finish_step(record)

    def _open(self, done: int, stack: ExitStack) -> int:
        config, plan = self.plan.config, self.plan
        self.run.write_config(dump_config(config))
        write_atomically(self.run.contact_sheet, encode_jpeg(plan.draw_contact_sheet()), sync=False)
        if plan.card.held_out and not (done and self.run.held_out.exists()):
            write_atomically(self.run.held_out, os.fsencode("".join(f"{sample.id}\n" for sample in plan.validation)))
        self.journal = stack.enter_context(closing(Journal(self.run, done, self.config.tensorboard)))
        say(
            f"{f'Resuming after step {done}:' if done else 'Training'} {config.model}, "
            f"{len(plan.labels)} classes, {len(plan.training):,} images, on {self.hardware}, into {self.run.folder}"
        )
        return self.journal.last_step

    def _batches(self, steps: range, stack: ExitStack) -> Iterator[Batch]:
        plan, data = self.plan, self.plan.config.data
        joining = plan.validation if plan.last_validated_step < self.config.steps else []
        teaching = plan.teaching
        budget = budget_for(data) // (2 if teaching else 1)

        def cached(samples: list[Sample], sizes: dict[str, Size]) -> SampleCache:
            return stack.enter_context(closing(SampleCache(samples, sizes, plan.labels, budget, plan.card.spec.bands)))

        labelled = cached(plan.training + joining, plan.sizes)
        for_teacher = cached(teaching.samples, teaching.sizes) if teaching else None
        stream = Stream(labelled, plan.config, len(joining), plan.last_validated_step, for_teacher)
        batches = stack.enter_context(closing(stream.batches(steps, data.workers, self.hardware.device)))
        return self._with_teachers_labels(teaching, steps, batches) if teaching else batches

    def _with_teachers_labels(self, teaching: Teaching, steps: range, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Each batch is labelled only when its step is next, since the teacher may be the model as it then is."""
        while_scored, afterwards = teaching.teachers(self.learner.result)
        for step, batch in zip(steps, batches, strict=True):
            teacher = while_scored if step <= self.plan.last_validated_step else afterwards
            yield teacher.label(batch) if step > self.plan.config.untaught_steps else batch

    def _say_how_long(self, step: int, seconds: float) -> None:
        work = self.learner.work_until
        left = seconds * (work(self.config.steps) - work(step)) / (work(step) - work(step - 1))
        say(f"It will take about {duration(left)}, and validation on top.")

    def _validates(self, step: int) -> bool:
        last = self.plan.last_validated_step
        return step == last or (step < last and step % self.config.validate_every == 0)

    def _save_state(self, record: dict[str, Any]) -> None:
        if not all(tensor.isfinite().all() for tensor in float_state(self.learner.model)):
            raise SegkitError(
                f"Step {record['step']} made weights that are not finite, so none were saved. Lower train.lr."
            )
        State(record, self.plan.fingerprints[0], self.learner.state_dict()).save(self.run)
        self._save_weights(self.run.last, record["step"])

    def _save_weights(self, path: Path, step: int) -> None:
        save_weights(path, self.learner.result, self.plan.card_at(step))

    def _stop(self, step: int) -> None:
        raise Interrupted(f"Stopped, and saved at step {step}. Continue with --resume --out {self.run.folder}")

    def _finish_step(self, record: dict[str, Any]) -> None:
        step = record["step"]
        if self._validates(step):

            def after_image(*_: object) -> None:
                if self.stop_requested():  # the step is saved, and a scheduler will not wait for a whole split
                    self._stop(step)

            self.learner.replayer.forget()  # validation may need the memory
            final_in = self.run if step == self.plan.last_validated_step else None
            scores = validate(self.learner.result, self.plan, self.hardware, final_in, after_image)
            record = record | {key: scores[key] for key in ("miou", "pixel_accuracy")}
            say(f"Step {step}: mIoU {percent(scores['miou'])}, pixel accuracy {percent(scores['pixel_accuracy'])}")
        if distributed.rank() == 0:
            self._keep_weights(record)
            self.journal.write(record)

    def _keep_weights(self, record: dict[str, Any]) -> None:
        """Weights that have learnt from the held-out images too have no score, and are taken to be the best."""
        step, last_validated = record["step"], self.plan.last_validated_step
        if step == last_validated < self.config.steps:
            self._save_weights(self.run.validated, step)
            say(f"The {len(self.plan.validation):,} held-out images now join the training, so that score is the last.")
        if self.journal.is_best(record) or step == self.config.steps > last_validated:
            self._save_weights(self.run.best, step)
