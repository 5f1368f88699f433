"""The tables in an output folder, written so that notes which someone has added to one are never lost.

A CSV file has no room for a comment, so the hash of each table as segkit wrote it is in a hidden file beside it.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from segkit.io.files import aside_of, numbered_paths, put_in_place, write_atomically

RECORD = ".segkit-tables.json"


class TableFiles:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._hashes: dict[str, str] = {}
        """By file name."""
        with suppress(OSError, ValueError, TypeError):  # without the record, every table is kept
            self._hashes = dict(json.loads((out / RECORD).read_bytes()))

    def was_written(self, name: str) -> bool:
        """Whether segkit wrote a table of this name that is still there, changed or not."""
        return name in self._hashes and (self._out / name).is_file()

    def versions(self, name: str) -> list[Path]:
        """The files that segkit wrote for this table, under its own name or a numbered one."""
        table = Path(name)
        pattern = rf"{re.escape(table.stem)}(-\d+)?{re.escape(table.suffix)}"
        return [self._out / file for file in self._hashes if re.fullmatch(pattern, file) and self.was_written(file)]

    def write(self, name: str, parts: Iterable[bytes]) -> Path:
        """Returns where the table is: under `name`, or a numbered name if the file of that name must be kept."""
        with self._written_aside(name, parts) as (aside, new_hash):
            path = next(path for path in numbered_paths(self._out / name) if self._may_replace(path, new_hash))
            put_in_place(aside, path)
        self._hashes[path.name] = new_hash
        self._save_record()
        self.remove(name, but=path)
        return path

    def replace_all(self, files: Iterable[tuple[str, Iterable[bytes]]]) -> list[Path]:
        """Make these the folder's files, by name and content. Returns those that were changed by hand, and so kept."""
        kept = []
        outdated = set(self._hashes)
        try:
            for name, parts in files:
                outdated.discard(name)
                with self._written_aside(name, parts) as (aside, new_hash):
                    if self._may_replace(self._out / name, new_hash):
                        put_in_place(aside, self._out / name, sync=False)
                        self._hashes[name] = new_hash
                    else:
                        kept.append(self._out / name)
        finally:
            self._save_record()
        for path in list(self._out.iterdir()):
            if path.name in outdated and _hash_file(path) == self._hashes[path.name]:
                path.unlink()
        return kept

    @contextmanager
    def _written_aside(self, name: str, parts: Iterable[bytes]) -> Iterator[tuple[Path, str]]:
        """A hidden file with this content, and its hash."""
        with aside_of(self._out / name) as aside:
            with aside.open("wb") as file:
                file.writelines(parts)
            yield aside, _hash(aside)

    def _save_record(self) -> None:
        write_atomically(self._out / RECORD, json.dumps(self._hashes).encode())

    def remove(self, name: str, but: Path | None = None) -> None:
        """Remove the table's files that are as segkit wrote them, so that none stays to pass for current."""
        for path in self.versions(name):
            if path != but and _hash_file(path) == self._hashes[path.name]:
                path.unlink()

    def _may_replace(self, path: Path, new_hash: str) -> bool:
        if not os.path.lexists(path):
            return True
        found = _hash_file(path)
        return found is not None and found in (new_hash, self._hashes.get(path.name))


def _hash(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        for line in file:
            total.update(line.replace(b"\r\n", b"\n"))  # git converts the ends of lines
    return total.hexdigest()[:24]


def _hash_file(path: Path) -> str | None:
    try:
        return _hash(path)
    except OSError:
        return None
