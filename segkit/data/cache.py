"""Decoded training samples, in one temporary file that all processes on a machine share.

The file has no name, so it goes with the run however that ends, and the system takes its pages back when memory is
short. Each sample has a fixed slot, and any two writers write the same bytes to it, so there are no locks.
"""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

from segkit.config import DataConfig
from segkit.core.bands import PHOTOS, Bands
from segkit.core.conversion import fit
from segkit.core.labels import LabelSpace
from segkit.core.value_stats import finite_pixels
from segkit.data.sample import Sample
from segkit.io.files import digest, stamp
from segkit.runtime import distributed

HASH_BYTES = len(digest([]))
"""A slot holds fitted pixels, then classes, then a hash of the sample's key and of its files' stamps.

The hash is written last, so a slot whose hash matches is complete and up to date.
"""


def budget_for(config: DataConfig) -> int:
    """In bytes. By default half of the memory, or of the free space among temporary files if that is less."""
    if config.cache_gb is not None:
        return int(config.cache_gb * 1e9)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(memory, shutil.disk_usage(tempfile.gettempdir()).free) // 2


def read_fitted(sample: Sample, labels: LabelSpace, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
    """A training sample's fitted pixels, and its classes."""
    source, mask = sample.read_source(labels)
    valid = finite_pixels(source.pixels) if source.valid is None else source.valid
    return np.ascontiguousarray(fit(bands, source.pixels, sample.key, valid)), np.ascontiguousarray(mask)


@lru_cache(4)
def _epoch_order(seed: tuple[int, ...], epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([*seed, epoch]).permutation(count)


class SampleCache:
    """Keeps the first samples that fit in `budget` bytes. An epoch visits each once, so evicting would gain nothing."""

    def __init__(
        self,
        samples: Sequence[Sample],
        sizes: Mapping[str, tuple[int, int]],
        labels: LabelSpace,
        budget: int,
        bands: Bands = PHOTOS,
    ) -> None:
        """`sizes` are by the samples' keys."""
        self.samples = samples
        self.labels, self.bands = labels, bands
        self.pixel_bytes = bands.count * bands.fitted_dtype.itemsize
        self.sizes = [sizes[sample.key] for sample in samples]
        slot_bytes = [self._content_bytes(size) + HASH_BYTES for size in self.sizes]
        # Floats must start at a multiple of their size.
        slot_bytes = [count + -count % bands.fitted_dtype.itemsize for count in slot_bytes]
        self.starts = np.cumsum([0, *slot_bytes]).tolist()
        common_budget = min(distributed.on_each(lambda: budget))  # all processes must lay the file out alike
        self.kept = int(np.searchsorted(self.starts, common_budget, "right")) - 1
        self.descriptor = _shared_file(self.starts[self.kept])

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Fitted pixels and classes. They may be read-only."""
        sample, size = self.samples[index], self.sizes[index]
        if index >= self.kept:
            return read_fitted(sample, self.labels, self.bands)
        sample.require_files()
        start = self.starts[index]
        end = start + self._content_bytes(size)
        files_hash = digest([sample.key, *(stamp(path) for path in (sample.image, sample.mask) if path)]).encode()
        if os.pread(self.descriptor, HASH_BYTES, end) == files_hash:
            content = self._mapped_alone(start, end) if sample.window else self._bytes[start:end]
            image, mask = np.split(content, [self.pixel_bytes * math.prod(size)])
            return image.view(self.bands.fitted_dtype).reshape(*size, -1), mask.reshape(size)
        image, mask = read_fitted(sample, self.labels, self.bands)
        if mask.shape == size:
            with suppress(OSError):  # on a full disk the slot is left without its hash, and so counts as empty
                os.pwrite(self.descriptor, bytes(HASH_BYTES), end)
                if os.pwritev(self.descriptor, [image.data, mask.data], start) == end - start:
                    os.pwrite(self.descriptor, files_hash, end)
        return image, mask

    def at(self, position: int, count: int, seed: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """In an endless sequence of the first `count` samples, which is shuffled anew for each epoch."""
        epoch, index = divmod(position, count)
        return self[_epoch_order(seed, epoch, count)[index]]

    def close(self) -> None:
        vars(self).pop("_bytes", None)
        os.close(self.descriptor)

    def _content_bytes(self, size: tuple[int, int]) -> int:
        return (self.pixel_bytes + 1) * math.prod(size)

    def _mapped_alone(self, start: int, end: int) -> np.ndarray:
        """The mapping ends with the array. That of the whole file would keep a whole scene resident."""
        first = start - start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(self.descriptor, end - first, access=mmap.ACCESS_READ, offset=first)
        return np.frombuffer(mapping, np.uint8)[start - first :]

    @cached_property
    def _bytes(self) -> np.ndarray:
        return np.frombuffer(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ), np.uint8)


def _shared_file(size: int) -> int:
    """Every process opens the file of the first process on its machine. It takes space only as it is written."""
    with tempfile.NamedTemporaryFile(prefix="segkit-") as file:
        file.truncate(size)
        names = distributed.on_each(lambda: file.name)
        shared_name = names[distributed.first_on_machine()]
        # `on_each` waits for all, so the name is not deleted until every process has opened it.
        descriptors = distributed.on_each(lambda: os.open(shared_name, os.O_RDWR))
        return descriptors[distributed.rank()]
