"""A run folder: the names of its files, its metrics, and who may write to it."""

import errno
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from segkit.config.recipes import RUN_HEADING, run_format
from segkit.core.errors import InputError
from segkit.core.formats import FORMAT_VERSION
from segkit.io.files import PARTIAL, write_atomically
from segkit.runtime.console import say

LOCK = ".lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def holding(cls, weights: Path) -> "Run | None":
        """The run whose weights these are."""
        run = cls(weights.parent)
        is_named_so = weights in (run.best, run.last, run.validated)
        return run if is_named_so and run.config.is_file() and run._has_heading() else None

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def best(self) -> Path:
        return self.folder / "best.safetensors"

    @property
    def last(self) -> Path:
        return self.folder / "last.safetensors"

    @property
    def validated(self) -> Path:
        """Only in a run that ends by learning from its held-out images: the weights from just before that."""
        return self.folder / "validated.safetensors"

    @property
    def state(self) -> Path:
        return self.folder / "resume.pt"

    @property
    def scores(self) -> Path:
        return self.folder / "scores.json"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def held_out(self) -> Path:
        return self.folder / "held-out.txt"

    @property
    def contact_sheet(self) -> Path:
        return self.folder / "contact-sheet.jpg"

    def example(self, kind: str, number: int) -> Path:
        return self.folder / "examples" / f"{kind}-{number}.jpg"

    def exists(self) -> bool:
        """Whether segkit wrote this folder. A config.yaml alone does not say so: a user's project may have one."""
        if not self.config.is_file():
            return False
        with self.config.open("rb") as file:
            return run_format(file.readline(100), self.folder) is not None

    def _has_heading(self) -> bool:
        """Unlike `exists`, this passes a later format: the weights state a format of their own."""
        with self.config.open("rb") as file:
            return RUN_HEADING.encode() in file.readline(100)

    def write_config(self, text: str) -> None:
        write_atomically(self.config, f"{RUN_HEADING}{FORMAT_VERSION}\n{text}".encode())

    def weights(self) -> Path:
        """The best weights, or the last where nothing has been validated yet."""
        for path in (self.best, self.last):
            if path.is_file():
                return path
        raise InputError(f"{self.folder} holds no {self.best.name}. Give a trained run's folder, or a weights file.")

    def read_metrics(self) -> Iterator[dict[str, Any]]:
        for line in self._whole_lines():
            yield json.loads(line)

    def append_metrics(self, record: dict[str, Any]) -> None:
        with self.metrics.open("a") as file:
            file.write(json.dumps(record, allow_nan=False) + "\n")

    def sync_metrics(self) -> None:
        with self.metrics.open("a") as file:
            os.fsync(file.fileno())

    def rewind_metrics(self, step: int) -> int:
        """Drop the lines after `step`, which training is about to write again. Returns the last step kept."""
        size = kept = 0
        for line in self._whole_lines():
            logged = json.loads(line)["step"]
            if logged > step:
                break
            size += len(line)
            kept = logged
        if self.metrics.exists():
            os.truncate(self.metrics, size)
        return kept

    def _whole_lines(self) -> Iterator[bytes]:
        if self.metrics.exists():
            with self.metrics.open("rb") as file:
                yield from (line for line in file if line.endswith(b"}\n"))  # a kill can cut the last one short

    def refuse_if_used(self, resume: bool) -> None:
        if self.folder.exists() and not (resume and self.exists()) and not _is_empty(self.folder):
            remedy = "Add --resume to continue it, or choose" if self.exists() else "Choose"
            raise InputError(f"{self.folder} already exists, and is never overwritten. {remedy} another --out.")

    @contextmanager
    def claim(self, resume: bool) -> Iterator[None]:
        """Be the only trainer in the folder. A start that fails before its first step leaves nothing behind."""
        self.refuse_if_used(resume)
        with _locked(self.folder):
            self.refuse_if_used(resume)  # again: another trainer may have come and gone
            was_empty = _is_empty(self.folder)
            for leftover in self.folder.rglob(f".*{PARTIAL}"):
                leftover.unlink()
            try:
                yield
            except BaseException:
                if was_empty and not self.metrics.exists():
                    for path in (self.config, self.held_out, self.contact_sheet, self.folder / LOCK):
                        path.unlink(missing_ok=True)
                    with suppress(OSError):
                        self.folder.rmdir()
                raise


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another trainer is using {folder}. Stop it, or choose another --out. If none is running, remove "
            f"{folder / LOCK}."
        ) from None
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
            raise
        say(f"The file system of {folder} has no locks. Take care not to start a second trainer there.")
    try:
        yield
    finally:
        lock.release()


def _is_empty(folder: Path) -> bool:
    """A job's own log may be there before it starts."""
    return folder.is_dir() and all(re.search(r"^\.|\.(log|out|err)$|log\.txt$", p.name) for p in folder.iterdir())


def default_folder(name: str, resume: bool) -> Path:
    """`runs/NAME`, then `runs/NAME-2` and so on: the first that is free, or to resume, the last that is not."""
    stem = name.replace("/", "-")
    latest = None
    for number in count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}")
        if not folder.exists():
            break
        latest = folder
    return latest if resume and latest else folder
