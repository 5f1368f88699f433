"""Reading each file of a dataset once: on threads, shared among the processes, and cached until the file changes."""

import base64
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.core.value_stats import ValueStats
from segkit.data.facts import THUMBNAIL_SIDE, ImageFacts, MaskFacts, inspect_image, inspect_mask
from segkit.data.sample import Sample
from segkit.io.files import cache_folder, digest, write_atomically
from segkit.io.headers import Header, read_header
from segkit.io.masks import MaskFile
from segkit.runtime import distributed
from segkit.runtime.console import progress
from segkit.runtime.threads import map_ahead

VERSION = 6
"""Part of the cache file's name. Raise it when the facts change their form or meaning."""
FILES_PER_TASK = 16

Facts = ImageFacts | MaskFacts | Header
T = TypeVar("T")


class _Job(NamedTuple):
    key: str
    version: str
    """Cached facts count only while this stays the same."""
    inspect: Callable[[], Any]


class Inspector:
    """Each method gives, for each sample, its facts or the error that reading it raised."""

    def __init__(self, cache_file: Path) -> None:
        self.cache_file = cache_file
        self.known: dict[str, tuple[str, Facts]] = {}
        with suppress(OSError, ValueError, TypeError), cache_file.open() as lines:
            self.known = {key: (version, _from_json(*facts)) for key, version, *facts in map(json.loads, lines)}

    def headers(self, paths: Sequence[Path]) -> list[Header | InputError]:
        return self._run(
            paths,
            lambda path: _Job(f"header {path}", _raster_stamp(path), lambda: read_header(path)),
            "Reading headers",
        )

    def images(self, samples: Sequence[Sample]) -> list[ImageFacts | InputError]:
        def job(sample: Sample) -> _Job:
            return _Job(f"image {sample.key}", _image_version(sample), lambda: inspect_image(*sample.read_with_valid()))

        return self._run(samples, job, "Reading images")

    def masks(self, samples: Sequence[Sample]) -> list[MaskFacts | InputError]:
        """Of the values as they are stored."""

        def job(sample: Sample) -> _Job:
            return _Job(_key("mask", sample), _mask_version(sample), lambda: inspect_mask(sample.read_mask_file()))

        return self._run(samples, job, "Reading masks")

    def classes(self, samples: Sequence[Sample], labels: LabelSpace) -> list[MaskFacts | InputError]:
        """Of the classes. This is for the masks whose classes cannot be counted from their stored values."""
        table = str(labels)

        def job(sample: Sample) -> _Job:
            version = digest([_mask_version(sample), str(sample.decoding), table])
            return _Job(_key("classes", sample), version, lambda: inspect_mask(MaskFile(sample.read_classes(labels))))

        return self._run(samples, job, "Settling stray values")

    def _run(self, items: Sequence[T], job_for: Callable[[T], _Job], title: str) -> list[Any]:
        def work_on_own_share() -> list[Any]:
            jobs = [job_for(item) for item in distributed.shard(items)]
            return self._results_of(jobs, title)

        shares = distributed.on_each(work_on_own_share)
        results: list[Any] = [None] * len(items)
        for rank, share in enumerate(shares):
            results[rank :: len(shares)] = share
        return results

    def _results_of(self, jobs: list[_Job], title: str) -> list[Any]:
        todo = [job for job in jobs if not self._is_cached(job)]
        tasks = [todo[start : start + FILES_PER_TASK] for start in range(0, len(todo), FILES_PER_TASK)]
        # Errors are not kept: one can go away with no change to the file, as a missing permission does.
        errors = {}
        with progress(title, len(todo)) as advance:
            for task, results in zip(tasks, map_ahead(_run_jobs, tasks), strict=True):
                for job, result in zip(task, results, strict=True):
                    if isinstance(result, InputError):
                        errors[job.key] = result
                    else:
                        self.known[job.key] = job.version, result
                    advance()
        if len(todo) > len(errors):
            self._save()
        return [errors.get(job.key) or self.known[job.key][1] for job in jobs]

    def _is_cached(self, job: _Job) -> bool:
        version, _ = self.known.get(job.key, (None, None))
        return version == job.version

    def _save(self) -> None:
        lines = (json.dumps([key, version, *_as_json(facts)]) for key, (version, facts) in self.known.items())
        with suppress(OSError):
            write_atomically(self.cache_file, "\n".join(lines).encode(), sync=False)


def inspector_for(root: Path) -> Inspector:
    name = digest([str(VERSION), str(root), str(distributed.rank())])
    return _inspector(cache_folder() / "surveys" / f"{name}.jsonl")


_inspector = lru_cache(1)(Inspector)  # trying several readings of a folder reads its files once


def _run_jobs(jobs: list[_Job]) -> list[Any]:
    results = []
    for job in jobs:
        try:
            results.append(job.inspect())
        except InputError as error:
            results.append(InputError(str(error)))  # without the traceback, which would keep the pixels alive
    return results


def _key(kind: str, sample: Sample) -> str:
    return f"{kind} {sample.mask} {sample.key}"


def _stamp(path: Path | None) -> str:
    """The file's size and modification time. Its path is in the job's key."""
    try:
        status = os.stat(path or "")  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def _raster_stamp(path: Path) -> str:
    """A TIFF's place and its nodata may be stated in a file beside it."""
    return " ".join(map(_stamp, [path, path.with_suffix(".tfw"), Path(f"{path}.aux.xml")]))


def _image_version(sample: Sample) -> str:
    return f"{_stamp(sample.image)} {sample.header}" if sample.header else _stamp(sample.image)


def _mask_version(sample: Sample) -> str:
    frame, drawing = sample.decoding.mask_frame, sample.drawing
    if frame == "upright" and not (drawing or sample.header):
        return _stamp(sample.mask)
    mask = f"{_stamp(sample.mask)} {sample.mask_header}"
    return digest([mask, _image_version(sample), frame, drawing.version() if drawing else ""])


def _as_json(facts: Facts) -> list[Any]:
    fields = [base64.b64encode(item.tobytes()).decode() if isinstance(item, np.ndarray) else item for item in facts]
    return [type(facts).__name__, *fields]


def _from_json(kind: str, size: list[int], *fields: Any) -> Facts:
    height, width = size
    if kind == Header.__name__:
        return Header((height, width), *fields)
    if kind == MaskFacts.__name__:
        is_lossy, comment, table = fields
        rows = np.frombuffer(base64.b64decode(table), np.int64).reshape(-1, 5)
        return MaskFacts((height, width), is_lossy, comment, rows)
    content, thumbnail, values = fields
    pixels = np.frombuffer(base64.b64decode(thumbnail), np.uint8).reshape(THUMBNAIL_SIDE, -1)
    return ImageFacts((height, width), content, pixels, ValueStats.from_json(values))
