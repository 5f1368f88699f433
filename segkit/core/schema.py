"""Every key, with its type and default. docs/configuration.md explains them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic import NonNegativeFloat as Weight
from pydantic import PositiveInt as Count

from segkit.core.durations import checked_duration


def _as_list(value: Any) -> Any:
    """Let `a` and `a,b` stand for lists."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _as_pair(value: Any) -> Any:
    """Let `512` and `512x1024` stand for pairs."""
    items = _as_list(re.sub("[xX]", ",", value) if isinstance(value, str) else value)
    return items * 2 if len(items) == 1 else items


Listed = BeforeValidator(_as_list)
Side = Annotated[int, Field(ge=1, le=16384)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_as_pair)]
Scale = Annotated[float, Field(ge=0.05, le=16)]
Byte = Annotated[int, Field(ge=0, le=255)]
Rgb = tuple[Byte, Byte, Byte]
Share = Annotated[float, Field(ge=0, lt=1)]
BandNumbers = Annotated[tuple[Count, ...], Field(min_length=1), Listed]
"""Of an image's bands, counting from 1."""
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


PAIR_KEYS = ("layout", "images", "masks", "mask_suffix", "missing_masks", "bad_pairs", "groups")
PART_KEYS = ("pages", "window", "georeferenced")
SHAPE_KEYS = ("overlap", "boxes", "run_order", "annotator", "class_property", "labelled_area")
VALUE_KEYS = ("classes", "class_list", "values", "threshold", "encoding", "strays")
FOLDER_KEYS = (*PAIR_KEYS, *PART_KEYS, *SHAPE_KEYS, *VALUE_KEYS)
"""The keys of `data` that describe one custom folder."""


class DataConfig(Section):
    format: Literal["cityscapes", "ade20k", "camvid", "voc", "scenes", "custom", "python"] = "custom"
    root: UserPath | None = None
    train_split: str = "train"
    val_split: str = "val"
    unlabelled: Annotated[Literal[False] | UserPath | None, Field(union_mode="left_to_right")] = None
    """A folder of images with no masks. None means the root's `unlabelled/`, if it has one."""
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    cache_gb: Weight | None = None
    zoom: Scale = 1.0
    bands: BandNumbers | None = None
    mask_frame: Literal["upright", "stored", "scaled"] = "upright"
    # The rest describe a custom folder. None means "find it out".
    layout: Literal["masks", "labelme", "coco", "yolo", "cvat", "labelstudio", "runlengths", "geojson"] | None = None
    images: str | None = None
    masks: str | None = None
    mask_suffix: str | None = None
    missing_masks: Literal["background", "unlabelled", "skip"] | None = None
    bad_pairs: Literal["skip"] | None = None
    pages: Literal["all", "first"] | None = None
    window: Annotated[int, Field(ge=0, le=16384)] | None = None
    """The longest side of the windows that scenes are cut into. With 0, every image stays whole."""
    georeferenced: bool | None = None
    overlap: Literal["smaller", "later"] | None = None
    boxes: Literal["fill", "ignore", "skip"] | None = None
    run_order: Literal["columns", "rows"] | None = None
    annotator: str | None = None
    class_property: str | None = None
    labelled_area: Literal["image", "shapes"] | None = None
    encoding: Literal["indices", "colors", "layer", "alpha", "fractions"] | None = None
    classes: Annotated[tuple[str, ...], Listed] | None = None
    class_list: UserPath | None = None
    values: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**24)] | Rgb, ...], Listed] | None = None
    threshold: Annotated[int, Field(ge=1, le=65535)] | None = None
    strays: Literal["surrounding", "nearest", "ignore"] | None = None
    ignore: Annotated[tuple[Annotated[int | Rgb | str, Field(union_mode="left_to_right")], ...], Listed] | None = None
    val_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    split_seed: Annotated[int, Field(ge=0)] = 0
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    fold: Annotated[int, Field(ge=1, le=100)] | None = None
    """Which of the `folds` is held out, counting from 1."""
    groups: str | None = None
    inferred: dict[str, str] = {}
    """In a run's config: the keys that were found and not given, each with a checksum of its value."""

    @model_validator(mode="after")
    def _keys_have_an_effect(self) -> Self:
        for key in (*FOLDER_KEYS, "val_share", "folds", "fold"):
            if (self.format, key) == ("python", "classes"):
                continue
            if self.format != "custom" and getattr(self, key) is not None:
                raise ValueError(f"data.{key} does nothing for {self.format}; unset it, or set data.format=custom")
        return self


class ModelConfig(Section):
    module: str | None = None
    """The name of a whole model of the user's own. The other keys then describe nothing."""
    encoder: str = "resnet50"
    pretrained: Annotated[bool | UserPath, Field(union_mode="left_to_right")] = False
    output_stride: Literal[8, 16] = 8
    multi_grid: Annotated[tuple[Count, ...], Listed] = ()
    encoder_gate: Literal["se", "cbam"] | None = None
    encoder_nonlocal: Annotated[tuple[Annotated[int, Field(ge=1, le=4)], ...], Listed] = ()
    head: Annotated[str, AfterValidator(str.lower)] = "ccnet"
    width: Annotated[int, Field(ge=1, le=8192)] | None = None
    dropout: Share = 0.1
    aux: bool = True
    detail: bool | Literal["full"] = False
    detail_encoder: str = "resnet18.tv_in1k"
    align_corners: bool = False
    recurrence: Annotated[int, Field(ge=1, le=16)] = 2
    category_consistent: bool = False
    nonlocal_mode: Literal["gaussian", "embedded_gaussian", "dot_product", "concatenation"] = "embedded_gaussian"
    nonlocal_scale: bool = True
    nonlocal_subsample: bool = False
    nonlocal_reduction: Count = 2
    danet_branches: Literal["both", "position", "channel"] = "both"
    position_reduction: Count = 8
    channel_sign: Literal["code", "paper"] = "code"
    sca_variant: Literal["S", "C", "C-S", "S-C"] = "C-S"
    sca_layers: Annotated[int, Field(ge=1, le=16)] = 2

    def __str__(self) -> str:
        return self.module or f"{self.head} on {self.encoder}"


class AugmentConfig(Section):
    scale: Annotated[tuple[Scale, Scale], BeforeValidator(_as_pair)] = (0.5, 2.0)
    fit: Size | None = None
    max_class_share: Annotated[float, Field(gt=0, le=1)] = 0.75
    aimed_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    flip: bool = True
    turn: bool = False
    sided: bool | None = None
    photometric: bool = True
    extra: dict[str, dict[str, Any] | None] = {}


class TrainConfig(Section):
    steps: Count = 40_000
    time: Annotated[str, AfterValidator(checked_duration)] | None = None
    batch_size: Count = 8
    crop: Size = (512, 512)
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    lr: Weight = 0.01
    head_lr_multiplier: Weight = 1.0
    transformer_lr_multiplier: Weight = 0.25
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.8
    frozen_blocks: Annotated[int, Field(ge=0)] = 0
    final_lr_share: Annotated[float, Field(ge=0, le=1)] = 0.01
    poly_power: Weight = 0.9
    warmup: Share = 0.0
    momentum: Share = 0.9
    weight_decay: Weight = 5e-4
    start_at_prior: bool = True
    coarse_share: Share = 0.0
    held_out_share: Share = 0.0
    ema: Share = 0.0
    freeze_bn: bool = False
    accumulate: Count = 1
    checkpoint_activations: bool = False
    compile: bool = False
    validate_every: Count = 4000
    checkpoint_every: Count = 1000
    tensorboard: bool = False


class LossConfig(Section):
    function: str | None = None
    """In a run's config: the name of the user's own loss."""
    cross_entropy: Weight = 1.0
    dice: Weight = 0.0
    lovasz: Weight = 0.0
    aux_weight: Weight = 0.4
    consistency_weight: Weight = 1.0
    divisor: Literal["valid", "all"] = "valid"
    class_weights: Annotated[tuple[Weight, ...], Listed] | None = None
    class_balance: Annotated[float, Field(ge=0, le=2)] = 0.0
    ohem: bool = False
    ohem_threshold: Share = 0.7
    ohem_min_kept: Count = 100_000

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not (self.cross_entropy or self.dice or self.lovasz):
            raise ValueError("cross_entropy, dice and lovasz are all 0; give one of them a weight")
        return self


class TeacherConfig(Section):
    model: str | None = None
    """A MODEL, or "self" for the running average of the model that is trained."""
    confidence: Share | None = None
    start: Share | None = None
    weight: Weight = 1.0

    @property
    def is_self(self) -> bool:
        return self.model == "self"

    @property
    def min_confidence(self) -> float:
        """A model would learn its own mistakes, so from itself it takes only what it is very sure of."""
        if self.confidence is not None:
            return self.confidence
        return 0.95 if self.is_self else 0.5

    @property
    def untaught_share(self) -> float:
        """Of the steps, at the start. A model must learn from the labels before it has anything to teach."""
        if not self.model:
            return 1.0
        if self.start is not None:
            return self.start
        return 0.3 if self.is_self else 0.0


class TestConfig(Section):
    fit: Size | None = None
    scales: Annotated[tuple[Scale, ...], Field(min_length=1), Listed] = (1.0,)
    flip: bool = False
    window: Size | None = None
    stride: Size | None = None
    tile: Size = (512, 512)
    rescale: Literal["auto", "fit"] | Annotated[float, Field(ge=0.001, le=16)] = "auto"
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    unscored: Annotated[tuple[str, ...], Listed] = ()
    bands: BandNumbers | None = None
    value_range: Annotated[tuple[float, float], Listed] | None = None

    @model_validator(mode="after")
    def _range_is_not_empty(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("test.value_range must go from a lower value to a higher, such as 0,4095")
        return self

    @model_validator(mode="after")
    def _windows_cover_the_image(self) -> Self:
        if self.stride and not self.window:
            raise ValueError("test.stride needs test.window; set both or neither")
        if self.stride and self.window and any(s > w for s, w in zip(self.stride, self.window, strict=True)):
            raise ValueError("test.stride is larger than test.window, which would skip pixels; lower it")
        return self


class Config(Section):
    name: str = "run"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    augment: AugmentConfig = AugmentConfig()
    train: TrainConfig = TrainConfig()
    loss: LossConfig = LossConfig()
    teacher: TeacherConfig = TeacherConfig()
    test: TestConfig = TestConfig()
    auto: tuple[str, ...] = ()
    """The keys that were set to `auto`. Training picks their values from the data."""

    @property
    def untaught_steps(self) -> int:
        return int(self.teacher.untaught_share * self.train.steps)


INCIDENTAL_KEYS = {
    "data": {"root", "class_list", "unlabelled", "workers", "cache_gb", "inferred"},
    "model": {"pretrained"},
    "teacher": {"model"},
    "train": {"checkpoint_every", "checkpoint_activations", "compile", "tensorboard"},
}
"""These say where files lie, or how the work is done, and have no bearing on its result.

What the files hold is compared by a fingerprint.
"""

AUTO_KEYS = (
    *("model.encoder", "model.head", "model.output_stride", "model.detail", "model.width"),
    *("data.zoom", "augment.turn", "loss.class_balance", "train.frozen_blocks", "train.held_out_share"),
    *("test.scales", "test.tile", "test.window", "test.stride"),
    *("train.steps", "train.batch_size", "train.crop", "train.validate_every", "train.checkpoint_every"),
)
