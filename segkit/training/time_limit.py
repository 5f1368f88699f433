"""`train.time`: as many steps as this machine can take in a given time."""

import math
import time
from collections.abc import Iterable

import torch

from segkit.config import Config, override
from segkit.core.durations import seconds_in
from segkit.core.resize import Size, fit_inside
from segkit.models.own import Model
from segkit.runtime import distributed
from segkit.runtime.console import say
from segkit.runtime.cuda_graphs import CALLS_BEFORE_RECORDING
from segkit.runtime.device import Hardware
from segkit.training.losses import Loss
from segkit.training.objectives import Supervised
from segkit.training.step import Learner

TIMED_STEPS = 2
LEARNING_SHARE = 0.94
"""Of the time that is left. The rest goes to loading samples and weights, checkpoints and the report."""
PREDICTION_COST = 0.4
"""Of predicting a pixel, against learning from one."""
FEWEST_STEPS = 10


def seconds_a_step(model: Model, classes: int, bands: int, config: Config, hardware: Hardware) -> float:
    """On random pixels. This trains `model`, so give it one that is thrown away."""
    objective = Supervised(Loss(config, torch.ones(classes), hardware.device))
    learner = Learner(model, objective, config, hardware)
    shape = config.train.batch_size // distributed.world_size(), *config.train.crop
    batch = {"images": torch.rand(*shape, bands), "masks": torch.randint(classes, shape, dtype=torch.uint8)}
    seconds = []
    warm_up = CALLS_BEFORE_RECORDING + 1 if hardware.device.type == "cuda" else 1
    for _ in range(warm_up + TIMED_STEPS):
        started = time.monotonic()
        learner.step(config.train.steps, batch)  # the last step is past any phase at a coarser stride
        seconds.append(time.monotonic() - started)
    after_warm_up = seconds[warm_up:]
    return sum(after_warm_up) / len(after_warm_up)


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
