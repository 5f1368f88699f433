"""Values for the keys that a recipe leaves as `auto`, from the data and the device."""

from typing import Any

import numpy as np

from segkit.config import Config, override
from segkit.core.labels import IGNORE
from segkit.core.resize import fit_inside
from segkit.data.check import Findings
from segkit.runtime import distributed
from segkit.runtime.console import say
from segkit.runtime.device import Hardware

# On a CPU, and on a GPU.
ENCODER = ("resnet18.tv_in1k", "resnet50.tv_in1k")
BATCH = (4, 8)
CROP = (256, 512)
LONGEST_SIDE = (1280, 2048)
VISITS = (24, 100)
"""How often each image is drawn, as far as STEPS allows."""
STEPS = ((300, 2000), (1000, 20_000))

COMFORTABLE_SIDE = 480
"""Smaller images are enlarged toward this, at most twice: thin things vanish in the encoder."""


def pick_defaults(config: Config, findings: Findings, hardware: Hardware) -> Config:
    if not config.auto:
        return config
    training, pixels = findings.surveys[config.data.train_split], findings.pixels(config.data.train_split)[:IGNORE]
    on_gpu, typical, picked = hardware.device.type != "cpu", training.typical_size(), {}

    def pick(key: str, value: Any) -> Any:
        """`value` if the key is `auto`, else what the user set."""
        section, name = key.split(".")
        if key in config.auto:
            picked[key] = value
        return picked.get(key, getattr(getattr(config, section), name))

    pick("model.encoder", ENCODER[on_gpu])
    pick("model.head", "ccnet")
    pick("model.output_stride", 16)
    pick("model.detail", True)
    enlarged = round(4 * min(max(COMFORTABLE_SIDE / max(typical), 1), 2)) / 4
    zoom = pick("data.zoom", min(enlarged, max(round(LONGEST_SIDE[on_gpu] / max(typical), 2), 0.25)))
    seen = fit_inside(typical, config.test.fit, zoom)
    pick("train.crop", [min(max(side + -side % 32, 64), CROP[on_gpu]) for side in seen])
    pick("test.tile", [min(max(side, 256), 1024) for side in seen])
    parts = distributed.world_size() * config.train.accumulate
    batch = pick("train.batch_size", parts * max(-(-BATCH[on_gpu] // parts), 2))
    steps = pick("train.steps", int(np.clip(round(VISITS[on_gpu] * len(training.sizes) / batch, -2), *STEPS[on_gpu])))
    pick("train.validate_every", max(-(-steps // 3), 50))
    pick("train.checkpoint_every", 200 if steps < 5000 else 1000)
    present = pixels[pixels > 0]
    pick("loss.class_balance", 0.1 if present.max() > 3 * present.min() else 0.0)

    choices = " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in picked.items())
    say(f"Picked for {len(training.sizes):,} images of about {typical[1]}x{typical[0]} on {hardware}: {choices}")
    return override(config, picked)
