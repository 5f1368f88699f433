"""The raw values of a dataset's masks: how much there is of each, in what shape, and in which files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segkit.core.labels import COLOR
from segkit.data.custom.looks import spread
from segkit.data.facts import PIECES, PIXELS, SOLID, VALUE, MaskFacts
from segkit.data.sample import Sample
from segkit.io.masks import channels_of, decode

Masks = Sequence[tuple[Sample, MaskFacts]]


class Usage(NamedTuple):
    pixels: int
    pieces: int
    solid: int
    """The pixels that lie in regions, and not in lines or specks."""
    files: int


@dataclass(frozen=True)
class Census:
    masks: Masks
    encoding: str
    table: np.ndarray
    """The masks' tables, one below another, with raw values."""
    files: np.ndarray
    """For each row, the number of its mask."""
    has_greys_as_levels: bool = False

    @classmethod
    def of(cls, masks: Masks, encoding: str = "stored") -> "Census":
        """With the encoding "stored", the values are left as the files store them."""
        tables = [facts.table for _, facts in masks]
        table = np.concatenate([np.zeros((0, 5), np.int64), *tables])
        if encoding in ("layer", "fractions") and tables:  # which depend on all of a file's values
            table[:, VALUE] = np.concatenate([decode(own[:, VALUE], encoding) for own in tables])
        elif encoding != "stored":
            table[:, VALUE] = decode(table[:, VALUE], encoding)
        return cls(masks, encoding, table, np.repeat(np.arange(len(tables)), [len(own) for own in tables]))

    @cached_property
    def usage(self) -> dict[int, Usage]:
        """In the order of the values."""
        values, which = np.unique(self.table[:, VALUE], return_inverse=True)
        sums = [np.bincount(which, self.table[:, column], len(values)) for column in (PIXELS, PIECES, SOLID)]
        files = np.bincount(np.unique(which * len(self.masks) + self.files) // max(len(self.masks), 1))
        rows = np.array([*sums, files], np.int64).T.tolist()
        return {value: Usage(*row) for value, row in zip(values.tolist(), rows, strict=True)}

    @cached_property
    def values_by_file(self) -> list[frozenset[int]]:
        ends = np.searchsorted(self.files, np.arange(1, len(self.masks)))
        return [frozenset(own.tolist()) for own in np.split(self.table[:, VALUE], ends)] if self.masks else []

    @property
    def values(self) -> list[int]:
        return list(self.usage)

    @property
    def colors(self) -> list[int]:
        return [value for value in self.usage if value >= COLOR]

    @property
    def is_lossy(self) -> bool:
        return any(facts.is_lossy for _, facts in self.masks)

    @cached_property
    def pixels(self) -> int:
        return int(self.table[:, PIXELS].sum())

    def share(self, *values: int) -> float:
        return sum(self.usage[value].pixels for value in values if value in self.usage) / max(self.pixels, 1)

    def holders(self, value: int) -> list[Sample]:
        """The samples that have it, those with the most first."""
        rows = np.flatnonzero(self.table[:, VALUE] == value)
        files = self.files[rows[np.argsort(-self.table[rows, PIXELS], kind="stable")]]
        return [self.masks[file][0] for file in dict.fromkeys(files.tolist())]

    def pictures(self, samples: Sequence[Sample], count: int = 6) -> Iterator[tuple[Sample, np.ndarray]]:
        """The raw values of a few masks, read again for a question about shape."""
        for sample in spread(samples, count):
            raw = sample.read_mask_file().raw(self.encoding)
            yield sample, _as_levels(raw.astype(np.int64)) if self.has_greys_as_levels else raw

    def as_levels(self) -> "Census":
        """With grey colours as their levels, if there is no other colour."""
        if not self.colors or self.encoding == "layer" or np.ptp(channels_of(np.array(self.colors)), axis=1).any():
            return self
        return replace(self._with_values(_as_levels(self.table[:, VALUE])), has_greys_as_levels=True)

    def merged(self, targets: Mapping[int, int]) -> "Census":
        """With each of these values counted as its target."""
        values, which = np.unique(self.table[:, VALUE], return_inverse=True)
        return self._with_values(np.array([targets.get(value, value) for value in values.tolist()], np.int64)[which])

    def without(self, values: Collection[int]) -> "Census":
        is_kept = ~np.isin(self.table[:, VALUE], list(values))
        return replace(self, table=self.table[is_kept], files=self.files[is_kept]) if values else self

    def _with_values(self, values: np.ndarray) -> "Census":
        table = self.table.copy()
        table[:, VALUE] = values
        return replace(self, table=table)


def _as_levels(raw: np.ndarray) -> np.ndarray:
    return np.where(raw >= COLOR, raw & 255, raw)
