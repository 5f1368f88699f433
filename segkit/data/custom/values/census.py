"""The raw values of a dataset's masks: how much there is of each, in what shape, and in which files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segkit.core.labels import COLOR
from segkit.data.custom.traits import evenly_spaced
from segkit.data.facts import COMPONENTS, INTERIOR, PIXELS, VALUE, MaskFacts
from segkit.data.sample import Sample
from segkit.io.masks import channels_of, decode

Masks = Sequence[tuple[Sample, MaskFacts]]


class Usage(NamedTuple):
    """The totals of one raw value over all masks."""

    pixels: int
    components: int
    """About how many connected components it has."""
    interior: int
    """The pixels that lie inside regions, and not in thin lines or specks."""
    files: int


@dataclass(frozen=True)
class Census:
    """Statistics of the raw values. They come from the cached `MaskFacts`, so only `read_masks` opens a file."""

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
            table[:, VALUE] = np.concatenate([decode(rows[:, VALUE], encoding) for rows in tables])
        elif encoding != "stored":
            table[:, VALUE] = decode(table[:, VALUE], encoding)
        files = np.repeat(np.arange(len(tables)), [len(rows) for rows in tables])
        return cls(masks, encoding, table, files)

    @cached_property
    def usage(self) -> dict[int, Usage]:
        """In the order of the values."""
        values, value_index = np.unique(self.table[:, VALUE], return_inverse=True)
        sums = [
            np.bincount(value_index, self.table[:, column], len(values)) for column in (PIXELS, COMPONENTS, INTERIOR)
        ]
        value_and_file = np.unique(value_index * len(self.masks) + self.files)  # a file counts once for each value
        files = np.bincount(value_and_file // max(len(self.masks), 1))
        rows = np.array([*sums, files], np.int64).T.tolist()
        return {value: Usage(*row) for value, row in zip(values.tolist(), rows, strict=True)}

    @cached_property
    def values_by_file(self) -> list[frozenset[int]]:
        ends = np.searchsorted(self.files, np.arange(1, len(self.masks)))
        return [frozenset(values.tolist()) for values in np.split(self.table[:, VALUE], ends)] if self.masks else []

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

    def samples_with(self, value: int) -> list[Sample]:
        """The samples that have it, those with the most first."""
        rows = np.flatnonzero(self.table[:, VALUE] == value)
        files = self.files[rows[np.argsort(-self.table[rows, PIXELS], kind="stable")]]
        return [self.masks[file][0] for file in dict.fromkeys(files.tolist())]

    def read_masks(self, samples: Sequence[Sample], count: int = 6) -> Iterator[tuple[Sample, np.ndarray]]:
        """The raw values of a few masks, read again for a question about shape."""
        for sample in evenly_spaced(samples, count):
            raw = sample.read_mask_file().raw(self.encoding)
            yield sample, _as_levels(raw.astype(np.int64)) if self.has_greys_as_levels else raw

    def as_levels(self) -> "Census":
        """With grey colours as their levels, if there is no other colour."""
        if not self.colors or self.encoding == "layer" or np.ptp(channels_of(np.array(self.colors)), axis=1).any():
            return self
        return replace(self._with_values(_as_levels(self.table[:, VALUE])), has_greys_as_levels=True)

    def merged(self, targets: Mapping[int, int]) -> "Census":
        """With each of these values counted as its target."""
        values, value_index = np.unique(self.table[:, VALUE], return_inverse=True)
        return self._with_values(
            np.array([targets.get(value, value) for value in values.tolist()], np.int64)[value_index]
        )

    def without(self, values: Collection[int]) -> "Census":
        is_kept = ~np.isin(self.table[:, VALUE], list(values))
        return replace(self, table=self.table[is_kept], files=self.files[is_kept]) if values else self

    def _with_values(self, values: np.ndarray) -> "Census":
        table = self.table.copy()
        table[:, VALUE] = values
        return replace(self, table=table)


def _as_levels(raw: np.ndarray) -> np.ndarray:
    return np.where(raw >= COLOR, raw & 255, raw)
