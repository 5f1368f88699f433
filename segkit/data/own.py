"""A user's own dataset objects, such as torch Datasets or lists of pairs, as a Dataset."""

import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from segkit.config import Config, DataConfig, override
from segkit.core.errors import InputError, suggest
from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.schema import FOLDER_KEYS
from segkit.data.dataset import Dataset
from segkit.data.facts import VALUE, ImageFacts, MaskFacts, inspect_image, inspect_mask
from segkit.data.pairs_in_memory import NEGATIVE, read_pair
from segkit.data.sample import Sample
from segkit.data.survey import Survey, survey
from segkit.io.masks import MaskFile
from segkit.runtime import distributed
from segkit.runtime.console import progress

_reading = threading.Lock()
"""Datasets are written for loader processes. Many, such as those on an HDF5 file, cannot be read by two threads."""


class Pairs(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any:
        """An image and its mask."""


@dataclass(frozen=True, slots=True)
class OwnSample(Sample):
    """Its paths only name it in messages."""

    pairs: Pairs = field(default=(), compare=False)
    index: int = 0

    def require_files(self) -> None:
        """It has none."""

    def read_raw(self) -> tuple[np.ndarray, np.ndarray]:
        with _reading:
            item = self.pairs[self.index]
        return read_pair(item, self.id)

    def read_classes(self, labels: LabelSpace) -> np.ndarray:
        return self.read(labels)[1]

    def read(self, labels: LabelSpace) -> tuple[np.ndarray, np.ndarray]:
        image, raw = self.read_raw()
        return image, labels.encode(raw, self.id)


@dataclass(frozen=True)
class _Facts:
    """What `survey` asks of an Inspector, from one pass over a split."""

    of_images: list[ImageFacts]
    of_masks: list[MaskFacts]

    def images(self, samples: Sequence[Sample]) -> list[ImageFacts]:
        return self.of_images

    def masks(self, samples: Sequence[Sample]) -> list[MaskFacts]:
        return self.of_masks

    def classes(self, samples: Sequence[Sample], labels: LabelSpace) -> list[InputError]:
        return [InputError(f"{sample.id}: the mask has hundreds of values. Give class indices.") for sample in samples]


def with_own_data(config: Config) -> Config:
    """`config` without the keys that describe files. An item may differ each time it is read, so none is cached."""
    unset = dict.fromkeys(key for key in (*FOLDER_KEYS, "root", "val_share") if key != "classes")
    splits = {"train_split": "train", "val_split": "val"}
    return override(config, {"data": {**unset, **splits, "format": "python", "cache_gb": 0, "inferred": {}}})


def open_own_dataset(
    splits: Mapping[str, Pairs], config: DataConfig, labels: LabelSpace | None = None, fewest_classes: int = 2
) -> Dataset:
    """`labels` are those of a trained model. Otherwise the classes come from `data.classes`, or from the masks."""
    samples = {split: _samples(split, pairs) for split, pairs in splits.items()}
    facts: dict[str, Any] = {split: _inspect(listed) for split, listed in samples.items()}
    masks = [mask for found in facts.values() for mask in found.of_masks]
    values = {value for mask in masks for value in mask.table[:, VALUE].tolist()}
    if labels:  # 255 means what it meant to the model
        space = _indexed(labels.names, config, white_is_a_class=len(labels) == 2 and labels.class_of(255) == 1)
    else:
        space = _labels_for(values, config, fewest_classes)
    surveys: dict[str, Survey] = {split: survey(samples[split], space, facts[split]) for split in samples}
    notes = [] if labels or config.classes else [f"The {len(space)} classes are numbered. data.classes names them."]
    return Dataset(config, space, samples.__getitem__, surveys.__getitem__, lambda: list(samples), notes)


def _samples(split: str, pairs: Any) -> list[Sample]:
    if isinstance(pairs, str | Path | Mapping) or not (hasattr(pairs, "__len__") and hasattr(pairs, "__getitem__")):
        hint = " Of a DataLoader, give its `.dataset`." if hasattr(pairs, "dataset") else ""
        raise InputError(
            f"The '{split}' set is a {type(pairs).__name__}. Give a torch Dataset, or a list of (image, mask).{hint}"
        )
    if not len(pairs):
        raise InputError(f"The '{split}' set is empty. Give it at least one (image, mask) pair.")
    names = (f"{split}[{index}]" for index in range(len(pairs)))
    return [OwnSample(name, Path(name), Path(name), pairs=pairs, index=index) for index, name in enumerate(names)]


def _inspect(samples: Sequence[Any]) -> _Facts:
    def inspect_share() -> dict[int, tuple[ImageFacts, MaskFacts]]:
        share, found = distributed.shard(samples), {}
        with progress("Reading the data", len(share)) as advance, _own_random_state():
            for sample in share:
                _seed(sample.index)  # so that a dataset with random changes of its own is known again on resuming
                image, mask = sample.read_raw()
                found[sample.index] = inspect_image(image), inspect_mask(MaskFile(mask))
                advance()
        return found

    by_index = {index: facts for share in distributed.on_each(inspect_share) for index, facts in share.items()}
    images, masks = zip(*(by_index[index] for index in range(len(samples))), strict=True)
    return _Facts(list(images), list(masks))


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def _own_random_state() -> Iterator[None]:
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def _labels_for(values: set[int], config: DataConfig, fewest_classes: int) -> LabelSpace:
    used = values - _ignored_values(config, config.classes or ())
    largest = max((value for value in used if value < IGNORE), default=0)
    if config.classes and largest >= len(config.classes):
        raise InputError(
            f"The masks hold the value {largest}, and data.classes names only 0 to {len(config.classes) - 1}. "
            "Name every class, or add the value to data.ignore."
        )
    names = config.classes or LabelSpace.numbered(max(largest + 1, fewest_classes)).names
    return _indexed(names, config, white_is_a_class=used == {0, 255} and len(names) == 2)


def _indexed(names: Sequence[str], config: DataConfig, white_is_a_class: bool) -> LabelSpace:
    """Each value is its class's index. In black-and-white masks 255 is the second class, and elsewhere ignored."""
    indices = {index: index for index in range(len(names))}
    table = {255: 1, **indices} if white_is_a_class else {**indices, 255: IGNORE}
    table |= dict.fromkeys(sorted(_ignored_values(config, names)), IGNORE)
    return replace(LabelSpace.of(names), table=tuple(table.items()))


def _ignored_values(config: DataConfig, names: Sequence[str]) -> set[int]:
    values = {NEGATIVE}
    for item in config.ignore or ():
        if not (isinstance(item, int) or item in names):
            raise InputError(f"data.ignore: {item!r} is neither a value nor a class. {suggest(str(item), names)}")
        values.add(item if isinstance(item, int) else names.index(str(item)))
    return values
