"""Where segkit keeps files, and how it writes one without risking the last."""

import hashlib
import os
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from segkit.core.errors import InputError

PARTIAL = ".partial"
_LITTER = {"__MACOSX", "lost+found", "System Volume Information"}


def write_atomically(path: Path, content: bytes | memoryview, *, sync: bool = True) -> None:
    """Write aside, sync and rename, so that `path` is the old file or the new one, whatever happens."""
    with aside_of(path) as aside:
        aside.write_bytes(content)
        put_in_place(aside, path, sync=sync)


@contextmanager
def aside_of(path: Path) -> Iterator[Path]:
    """A new, hidden name beside `path`. What is written there is removed, unless it is `put_in_place`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield aside
    except OSError as error:
        if error.errno is None or str(error.filename or aside) != str(aside):  # it is about another file
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        aside.unlink(missing_ok=True)


def put_in_place(aside: Path, path: Path, *, sync: bool = True) -> None:
    if sync:
        with aside.open("r+b") as file:
            os.fsync(file.fileno())
    aside.replace(path)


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


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _raise(error: InputError) -> None:
    raise error


def visible_files(folder: Path, on_error: Callable[[InputError], None] = _raise) -> list[Path]:
    """Every file below `folder`, sorted, without hidden files and what archivers and file systems leave there.

    A folder that cannot be listed, or a broken link, may hide files, so it is an error. It is raised, or else given to
    `on_error` and passed over. If `folder` itself does not exist, it has no files.
    """
    found: list[Path] = []
    visited = set()
    pending = [folder]
    while pending:
        parent = pending.pop()
        if (real := os.path.realpath(parent)) in visited:  # datasets are often assembled from links
            continue
        visited.add(real)
        files, folders = _list_folder(parent, on_error)
        found += files
        pending += sorted(folders, reverse=True)
    return sorted(found, key=lambda path: path.parts)  # the order of paths, without their slow comparison


def _list_folder(folder: Path, on_error: Callable[[InputError], None]) -> tuple[list[Path], list[Path]]:
    """The visible files, and the visible folders."""
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".") and entry.name not in _LITTER]
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except OSError as error:
        remedy = "Get permission to read it, or move it away."
        on_error(InputError(f"The folder {folder} cannot be read ({error.strerror}). {remedy}"))
        return [], []
    files: list[Path] = []
    folders: list[Path] = []
    for entry in entries:
        path = folder / entry.name
        try:
            if entry.is_symlink():
                entry.stat()  # follows the link
        except OSError as error:
            remedy = "Restore what it points to, or remove the link."
            on_error(InputError(f"{path} is a broken link to {path.readlink()} ({error.strerror}). {remedy}"))
        else:
            (folders if entry.is_dir() else files).append(path)
    return files, folders


def numbered_paths(path: Path) -> Iterator[Path]:
    """`a.csv`, then `a-2.csv`, `a-3.csv` and so on: the names to try when a file is in the way."""
    yield path
    for number in count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def output_names(paths: Sequence[Path]) -> list[str]:
    """Each file's stem. Files that share one get the folders, or else the extension, that tell them apart."""
    groups = defaultdict(list)
    for path in paths:
        groups[path.stem.casefold()].append(path.absolute())  # some file systems ignore letter case
    names = {}
    taken = {stem for stem, group in groups.items() if len(group) == 1}
    for group in groups.values():
        if len(group) == 1:
            names[group[0]] = group[0].stem
            continue
        shared = os.path.commonpath([path.parent for path in group])
        siblings = Counter(path.parent for path in group)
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
