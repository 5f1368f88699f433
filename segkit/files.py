"""Where segkit keeps files, and how it writes one without risking the last."""

import hashlib
import os
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from segkit.errors import InputError

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes | memoryview, *, sync: bool = True) -> None:
    """Write aside, sync and rename, so that `path` is the old file or the new one, whatever happens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with aside.open("wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        aside.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        aside.unlink(missing_ok=True)


def cache_folder() -> Path:
    """The home of what can be made again: downloads, generated scenes, the results of checks."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "segkit")
    return Path(os.environ.get("SEGKIT_CACHE") or default).expanduser()


def stamp(path: Path) -> str:
    """Text that changes when the file does."""
    status = path.stat()
    return f"{path.absolute()}:{status.st_size}:{status.st_mtime_ns}"


def digest(parts: Iterable[str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(os.fsencode(part) + b"\0")
    return total.hexdigest()[:24]


def visible_files(folder: Path) -> list[Path]:
    """Every file below `folder`, sorted, without hidden files and what archivers leave behind."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):  # datasets are often assembled from links
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        found += (Path(parent, name) for name in names if not name.startswith("."))
    return sorted(found)


def output_names(paths: Sequence[Path]) -> list[str]:
    """Each file's stem. Files that share one get the folders, or else the extension, that tell them apart."""
    groups = defaultdict(list)
    for path in paths:
        groups[path.stem.casefold()].append(path.absolute())  # some file systems ignore letter case
    names, taken = {}, {stem for stem, group in groups.items() if len(group) == 1}
    for group in groups.values():
        if len(group) == 1:
            names[group[0]] = group[0].stem
            continue
        shared, siblings = os.path.commonpath([path.parent for path in group]), Counter(path.parent for path in group)
        for path in sorted(group):
            extension = [path.suffix[1:]] if siblings[path.parent] > 1 else []
            name = "_".join([*path.parent.relative_to(shared).parts, path.stem, *extension])[-200:]
            numbered = chain([name], (f"{name}-{number}" for number in count(2)))
            names[path] = next(candidate for candidate in numbered if candidate.casefold() not in taken)
            taken.add(names[path].casefold())
    return [names[path.absolute()] for path in paths]


def refuse_existing(path: Path, *suffixes: str) -> Path:
    """`path` with `~` expanded, if it is free to be written and has one of these extensions."""
    path = path.expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} should end in {' or '.join(suffixes)}. Give such a name.")
    if path.exists():
        raise InputError(f"{path} already exists, and is never overwritten. Remove it, or give another name.")
    return path
