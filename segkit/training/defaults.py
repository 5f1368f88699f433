"""Values for the keys that a recipe leaves as `auto`, from the data and the device.

docs/automatic-settings.md gives the measured reason for each rule.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from segkit.config import Config, override
from segkit.core.labels import IGNORE
from segkit.core.resize import Size, fit_inside
from segkit.data.check import Findings
from segkit.data.geometry import Geometry
from segkit.models.blocks import smp_decoder
from segkit.models.encoders.vit import is_plain_vit
from segkit.runtime import distributed
from segkit.runtime.console import say
from segkit.runtime.device import Hardware
from segkit.training.teacher import TAUGHT_STEP_COST


class Budget(NamedTuple):
    """What a kind of device can afford."""

    resnet: str
    transformer: str
    frozen_blocks: int
    batch_size: int
    crop_side: int
    longest_side: int
    resnet_steps: int
    transformer_steps: int
    """Both are for up to SMALL_SET images. A larger set gets more, up to `most_growth` times as many."""
    most_growth: int
    fewest_steps: int


CPU = Budget(
    resnet="resnet18.tv_in1k",
    transformer="vit_small_patch14_reg4_dinov2.lvd142m",
    frozen_blocks=6,
    batch_size=4,
    crop_side=256,
    longest_side=1280,
    resnet_steps=1100,
    transformer_steps=700,
    most_growth=2,
    fewest_steps=300,
)
GPU = Budget(
    resnet="resnet50.tv_in1k",
    transformer="vit_base_patch14_reg4_dinov2.lvd142m",
    frozen_blocks=0,
    batch_size=8,
    crop_side=512,
    longest_side=2048,
    resnet_steps=2000,
    transformer_steps=2000,
    most_growth=10,
    fewest_steps=1000,
)

MASKS_MEASURED = 24
DECODER_STRIDE = 4
"""Of `model.detail=true`."""
THIN_IOU = 0.8
"""Masks that keep less than this at the decoder's stride are thin."""
KEPT_IOU = 0.94
"""Other images are scaled until their masks keep this much."""
SHORTEST_LONG_SIDE = 320
ZOOM_RANGE = (0.25, 2)
ZOOM_LIKE_ONE = 0.1
LARGEST_TEST_SCALE = 1.4
"""Within the scales that `custom` trains at."""
WHOLE_UP_TO = 2
WINDOW = 1.6
"""Both in crops. A transformer sees a larger image in windows."""
WINDOW_STRIDE = 7 / 8
SMALL_SET = 150
MOST_VISITS = 60
"""How often training sees each pixel, at most. This shortens the run on a few small images."""
CLASS_BALANCE = 0.3
FEW_IMAGES = 400
"""With more, the held-out images are too small a part of the data to be worth learning from."""


def pick_defaults(
    config: Config, findings: Findings, hardware: Hardware, is_own_model: bool = False, unlabelled: int = 0
) -> Config:
    if not config.auto:
        return config
    picker = _Picker(config, findings, CPU if hardware.device.type == "cpu" else GPU, is_own_model)
    picker.pick_model()
    picker.pick_views()
    picker.pick_schedule(unlabelled)
    picker.pick_loss()

    shown = picker.picked.keys() - ({"train.steps", "train.validate_every"} if config.train.time else set())
    choices = " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in picker.picked.items() if key in shown)
    height, width = picker.typical_size
    say(f"Picked for {picker.images:,} images of about {width}x{height} on {hardware}: {choices}")
    return override(config, picker.picked)


class _Picker:
    def __init__(self, config: Config, findings: Findings, budget: Budget, is_own_model: bool) -> None:
        self.config, self.findings, self.budget = config, findings, budget
        self.is_own_model = is_own_model or bool(config.model.module)
        self.survey = findings.surveys[config.data.train_split]
        self.typical_size = self.survey.typical_size()
        self.images = len(self.survey.sizes)
        self.picked: dict[str, Any] = {}

    def pick(self, key: str, value: Any) -> Any:
        """`value` if the key is `auto`, else what the user set."""
        if key in self.config.auto:
            self.picked[key] = value
        return self.value(key)

    def value(self, key: str) -> Any:
        section, name = key.split(".")
        return self.picked.get(key, getattr(getattr(self.config, section), name))

    @cached_property
    def geometry(self) -> Geometry:
        """In the order of the images' hashes, which is as good as random and does not depend on their names."""
        samples = self.findings.dataset.samples(self.config.data.train_split)
        measured = sorted(samples, key=lambda sample: self.survey.contents[sample.key])[:MASKS_MEASURED]
        return Geometry.of(sample.read_classes(self.findings.labels) for sample in measured)

    @property
    def largest_zoom(self) -> float:
        return float(np.clip(self.budget.longest_side / max(self.typical_size), *ZOOM_RANGE))

    @property
    def is_thin(self) -> bool:
        """Judged at the size that the device can afford, but not enlarged."""
        return self.geometry.iou_at(DECODER_STRIDE / min(self.largest_zoom, 1)) < THIN_IOU

    def pick_model(self) -> None:
        self.pick("model.head", "ccnet")
        self.pick("model.output_stride", 16)
        # A transformer's first layers are frozen or learn slowly, and know only grey and colour.
        bands = self.findings.bands
        has_other_bands = bands is not None and bands.count not in (1, 3)
        takes_transformer = not (self.is_thin or has_other_bands or self._needs_a_resnet())
        encoder = self.pick("model.encoder", self.budget.transformer if takes_transformer else self.budget.resnet)
        is_transformer = is_plain_vit(encoder)
        has_map_at_stride_2 = is_transformer or "resnet" in encoder
        self.pick("model.detail", "full" if self.is_thin and has_map_at_stride_2 else True)
        self.pick("model.width", 128 if is_transformer else None)
        self.pick("train.frozen_blocks", self.budget.frozen_blocks if is_transformer and self._is_pretrained() else 0)

    def _is_pretrained(self) -> bool:
        return bool(self.config.model.pretrained)

    def _needs_a_resnet(self) -> bool:
        """A transformer is of use only with its pretrained weights, and some settings work only in a ResNet."""
        model = self.config.model
        lacks_its_weights = not model.pretrained or (model.pretrained is not True and not model.pretrained.is_dir())
        changes_stages = model.multi_grid or model.encoder_gate or model.encoder_nonlocal
        return bool(lacks_its_weights or changes_stages or smp_decoder(self.value("model.head")))

    def pick_views(self) -> None:
        zoom = self.pick("data.zoom", self._zoom())
        seen = fit_inside(self.typical_size, self.config.test.fit, zoom)
        self.pick("train.crop", self._crop(seen))
        self.pick("test.tile", [min(max(side, 256), 1024) for side in seen])
        scales = self.pick("test.scales", [self._test_scale(zoom)])
        self._pick_windows(fit_inside(seen, None, max(scales)))
        augment = self.config.augment
        self.pick("augment.turn", augment.flip and not augment.sided and not self.geometry.has_up)

    def _test_scale(self, zoom: float) -> float:
        """A transformer's tokens are coarse, and prediction can afford some of the detail that training left out."""
        is_shrunk = zoom < 1 and "data.zoom" in self.picked
        if not (is_shrunk and is_plain_vit(self.value("model.encoder"))):
            return 1
        return round(min(1 / zoom, LARGEST_TEST_SCALE), 2)

    def _pick_windows(self, seen: Size) -> None:
        """A transformer stretches its position embedding over its input, and is lost far from the size of its crops."""
        crop = self.value("train.crop")
        is_far_larger = any(side > WHOLE_UP_TO * crop_side for side, crop_side in zip(seen, crop, strict=True))
        slides = is_far_larger and is_plain_vit(self.value("model.encoder"))
        window = self.pick("test.window", [32 * round(WINDOW * side / 32) for side in crop] if slides else None)
        is_picked = window and "test.window" in self.picked
        self.pick("test.stride", [round(WINDOW_STRIDE * side) for side in window] if is_picked else None)

    def _zoom(self) -> float:
        needed = 1.0 if self.is_thin else DECODER_STRIDE / self.geometry.stride_that_keeps(KEPT_IOU)
        zoom = max(needed, SHORTEST_LONG_SIDE / max(self.typical_size), ZOOM_RANGE[0])
        zoom = min(zoom, self.largest_zoom)
        if self.survey.keeps_resolution:
            zoom = max(zoom, 1)
        return 1 if abs(zoom - 1) < ZOOM_LIKE_ONE else round(zoom, 2)

    def _crop(self, seen: Size) -> list[int]:
        return [min(max(side + -side % 32, 64), self.budget.crop_side) for side in seen]

    def pick_schedule(self, unlabelled: int) -> None:
        parts = distributed.world_size() * self.config.train.accumulate
        batch_size = self.pick("train.batch_size", parts * max(math.ceil(self.budget.batch_size / parts), 2))
        steps = self.pick("train.steps", self._steps(batch_size, unlabelled))
        self.pick("train.validate_every", max(math.ceil(steps / 3), 50))
        self.pick("train.checkpoint_every", 200 if steps < 5000 else 1000)
        # A module of the user's ends with the last weights, and they would go on to score it on the held-out images.
        joins = self.findings.dataset.held_out and self.images < FEW_IMAGES and not self.is_own_model
        self.pick("train.held_out_share", 0.333 if joins else 0)

    def _steps(self, batch_size: int, unlabelled: int) -> int:
        budget = self.budget
        usual = budget.transformer_steps if is_plain_vit(self.value("model.encoder")) else budget.resnet_steps
        untaught = self.config.teacher.untaught_share
        step_cost = untaught + (1 - untaught) * TAUGHT_STEP_COST
        affordable = usual * np.clip(self.images / SMALL_SET, 1, budget.most_growth) / step_cost
        seen = fit_inside(self.typical_size, self.config.test.fit, self.value("data.zoom"))
        crops_an_image = max(math.prod(seen) / math.prod(self.value("train.crop")), 1)
        useful = MOST_VISITS * max(self.images, unlabelled) * crops_an_image / batch_size
        return max(int(round(min(affordable, useful), -2)), budget.fewest_steps)

    def pick_loss(self) -> None:
        pixels = self.survey.pixels[:IGNORE]
        present = pixels[pixels > 0]
        self.pick("loss.class_balance", CLASS_BALANCE if present.max() > 3 * present.min() else 0.0)
