"""What was learned by reading whole files, kept so that a second `predict` need not read them again."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from segkit.io.files import cache_folder, digest, write_atomically

T = TypeVar("T")

# Some file systems keep times to 2 seconds, so a file that is newer could change again and keep its time.
SETTLING_SECONDS = 2


class FileMemo:
    """Only a shortcut: without it, as in a project that was copied, each file is read once more."""

    def __init__(self, out: Path) -> None:
        self._path = cache_folder() / "predict" / f"{digest([str(out.resolve())])}.json"
        self._answers: dict[str, Any] = {}
        """By question and path: the file's status at the time, and the answer."""
        with suppress(OSError, ValueError, TypeError):
            self._answers = dict(json.loads(self._path.read_bytes()))

    def recall(self, question: str, path: Path, compute: Callable[[], T]) -> T:
        """The result of `compute`, which must survive JSON, from the last time if the file is untouched since."""
        status = path.stat()
        # A program can set the time of modification back, but not that of the last change of status.
        version = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        key = f"{question} {path.absolute()}"
        known_version, answer = self._answers.get(key, (None, None))
        if known_version == version:
            return answer
        has_settled = time.time() - status.st_ctime >= SETTLING_SECONDS
        answer = compute()
        if has_settled:
            self._answers[key] = version, answer
        return answer

    def save(self) -> None:
        with suppress(OSError):  # the cache may be read-only
            write_atomically(self._path, json.dumps(dict(self._answers)).encode(), sync=False)
