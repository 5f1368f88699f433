"""Reading every file of a split once: what is wrong with it, and which raw values its masks hold."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from pydantic import BaseModel

from segkit import distributed
from segkit.console import progress
from segkit.data.sample import Sample
from segkit.errors import InputError
from segkit.files import cache_folder, digest, stamp, write_atomically
from segkit.images import read_image
from segkit.labels import runs_of
from segkit.threads import map_ahead

VERSION = 2
FILES_NAMED = 5
MAX_VALUES = 32_768
"""More raw values than this are noise, whatever they mean, and no more are recorded."""


class Problem(BaseModel):
    kind: str
    file: str | None = None
    message: str
    stops_training: bool = True


class Usage(BaseModel):
    """Where one raw value occurs."""

    pixels: int = 0
    runs: int = 0
    files: int = 0
    examples: list[tuple[str, int]] = []
    """The first few files, each with its count of such pixels."""

    def add(self, other: "Usage") -> None:
        self.pixels += other.pixels
        self.runs += other.runs
        self.files += other.files
        self.examples = (self.examples + other.examples)[:FILES_NAMED]


class Survey(BaseModel):
    problems: list[Problem] = []
    values: dict[int, Usage] = {}
    sizes: dict[str, tuple[int, int]] = {}
    contents: dict[str, str] = {}
    """A hash of the pixels. Both are by the image's path."""

    def add(self, other: "Survey") -> "Survey":
        self.problems += other.problems
        self.sizes |= other.sizes
        self.contents |= other.contents
        for value, usage in other.values.items():
            if value in self.values:
                self.values[value].add(usage)
            elif len(self.values) < MAX_VALUES:
                self.values[value] = usage.model_copy()
        return self

    def typical_size(self) -> tuple[int, int]:
        return sorted(self.sizes.values(), key=lambda size: size[0] * size[1])[len(self.sizes) // 2]


def survey(samples: Sequence[Sample], title: str = "Checking") -> Survey:
    """Shared out among the processes, and kept in the cache until one of the files changes."""
    total = Survey()
    for part in distributed.on_each(lambda: _cached(distributed.shard(samples), title)):
        total.add(part)
    return total


def _cached(samples: Sequence[Sample], title: str) -> Survey:
    files = (path for sample in samples for path in (sample.image, sample.mask) if path)
    stamps = (stamp(path) if path.exists() else str(path) for path in files)
    # What a drawing yields depends on the class names that other files bring.
    readings = Counter((sample.mask_as_stored, getattr(sample.draw, "names", ())) for sample in samples)
    path = cache_folder() / "surveys" / f"{digest([str(VERSION), str(readings), *stamps])}.json"
    with suppress(OSError, ValueError):
        return Survey.model_validate(json.loads(path.read_bytes()))
    result = _read_all(samples, title)
    if not result.problems:  # a problem can go away with no change to the file, as a missing permission does
        with suppress(OSError):  # by way of `json`, which unlike pydantic takes file names that are not UTF-8
            write_atomically(path, json.dumps(result.model_dump()).encode(), sync=False)
    return result


def _read_all(samples: Sequence[Sample], title: str) -> Survey:
    total = Survey()
    with progress(title, len(samples)) as advance:
        for one in map_ahead(_inspect, samples):
            total.add(one)
            advance()
    return total


def _inspect(sample: Sample) -> Survey:
    found = Survey()

    def note(kind: str, file: object, error: InputError) -> Survey:
        found.problems.append(Problem(kind=kind, file=str(file), message=str(error)))
        return found

    try:
        sample.require_files()
    except InputError as error:
        return note("missing partner", sample.image if sample.image.exists() else sample.mask, error)
    image = None
    try:
        image = read_image(sample.image)
        found.sizes[str(sample.image)] = image.shape[:2]
        found.contents[str(sample.image)] = hashlib.sha1(image.data, usedforsecurity=False).hexdigest()[:16]
    except InputError as error:
        note("unreadable file", sample.image, error)
    if sample.mask is None:
        return found
    try:
        raw = sample.read_mask()
    except InputError as error:
        return note("unreadable file", sample.mask, error)
    found.values = _values_in(raw, str(sample.mask))
    try:
        if image is not None:
            sample.require_same_size(image, raw)
    except InputError as error:
        note("size mismatch", sample.mask, error)
    return found


def _values_in(raw: np.ndarray, file: str) -> dict[int, Usage]:
    runs, lengths = runs_of(raw)
    values, which, counts = np.unique(runs, return_inverse=True, return_counts=True)
    columns = (values, np.bincount(which, lengths).astype(np.int64), counts)
    return {
        value: Usage(pixels=pixels, runs=count, files=1, examples=[(file, pixels)])
        for value, pixels, count in zip(*(column[:MAX_VALUES].tolist() for column in columns), strict=True)
    }
