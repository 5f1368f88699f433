"""`train.time`: as many steps as this machine can take in a given time."""

import math
import time
from collections.abc import Callable, Iterable

import torch

from segkit.config import Config, override
from segkit.core.durations import seconds_in
from segkit.core.resize import Size, fit_inside
from segkit.core.spec import ModelSpec
from segkit.models.own import Model
from segkit.runtime import distributed
from segkit.runtime.console import say
from segkit.runtime.cuda_graphs import CALLS_BEFORE_RECORDING
from segkit.runtime.device import Hardware
from segkit.training.losses import Loss
from segkit.training.objectives import objective_for
from segkit.training.step import Learner
from segkit.training.teaching import Teaching

TIMED_STEPS = 2
LEARNING_SHARE = 0.94
"""Of the time that is left. The rest goes to loading samples and weights, checkpoints and the report."""
PREDICTION_COST = 0.4
"""Of predicting a pixel, against learning from one."""
FEWEST_STEPS = 10


def seconds_a_step(
    model: Model, spec: ModelSpec, teaching: Teaching | None, config: Config, hardware: Hardware
) -> float:
    """On average over the run, from random pixels. This trains `model`, so give it one that is thrown away."""
    classes = len(spec.labels)
    objective = objective_for(Loss(config, torch.ones(classes), hardware.device), config)
    learner = Learner(model, objective, config, hardware)
    last_step = config.train.steps  # which is past any phase at a coarser stride
    shape = config.train.batch_size // distributed.world_size(), *config.train.crop
    images = torch.rand(*shape, spec.bands.count)
    images = (255 * images).byte() if spec.bands.is_8_bit_rgb else images
    batch = {"images": images, "masks": torch.randint(classes, shape, dtype=torch.uint8)}
    untaught_share = config.teacher.untaught_share
    seconds = untaught_share * _seconds_of(lambda: learner.step(last_step, batch), hardware) if untaught_share else 0
    if teaching:
        teacher, _ = teaching.teachers(learner.result)
        nowhere = torch.zeros(shape, dtype=torch.bool)
        views = batch | {"plain": images, "strong": images, "padding": nowhere, "patch": nowhere}
        seconds += (1 - untaught_share) * _seconds_of(lambda: learner.step(last_step, teacher.label(views)), hardware)
    return seconds


def _seconds_of(step: Callable[[], object], hardware: Hardware) -> float:
    for _ in range(CALLS_BEFORE_RECORDING + 1 if hardware.device.type == "cuda" else 1):
        step()
    started = time.monotonic()
    for _ in range(TIMED_STEPS):
        step()
    return (time.monotonic() - started) / TIMED_STEPS


def with_steps_that_fit(config: Config, step_seconds: float, validated: Iterable[Size], spent: float) -> Config:
    """`validated` are the sizes of the images that are predicted, once, and `spent` the seconds already gone."""
    train, test = config.train, config.test
    assert train.time
    views = sum(scale**2 for scale in test.scales) * (1 + test.flip)
    predicted_pixels = views * sum(math.prod(fit_inside(size, test.fit, config.data.zoom)) for size in validated)
    validation_in_steps = PREDICTION_COST * predicted_pixels / (train.batch_size * math.prod(train.crop))
    learning_seconds = LEARNING_SHARE * (seconds_in(train.time) - spent)
    affordable = min(distributed.on_each(lambda: int(learning_seconds / step_seconds - validation_in_steps)))
    steps = max(affordable, FEWEST_STEPS)
    if affordable < FEWEST_STEPS:
        say(f"{train.time} is too short for this model on this machine. It takes the fewest steps, {steps}.")
    else:
        say(f"A step takes {step_seconds:.2g} s, so {steps:,} fit in {train.time}.")
    return override(config, {"train.steps": steps, "train.validate_every": steps})
