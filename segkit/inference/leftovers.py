"""The pictures in an output folder that a command has not brought up to date, and the table that marks them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from segkit.core.errors import InputError, first_few
from segkit.inference.file_memo import FileMemo
from segkit.inference.media import KINDS, Medium
from segkit.inference.outputs import was_edited
from segkit.inference.table_files import TableFiles
from segkit.io.provenance import Origin, origin_of
from segkit.io.tables import as_csv

TABLE = "outdated.csv"


@dataclass(frozen=True)
class Leftover:
    path: Path
    origin: Origin | None
    is_outdated: bool
    is_edited: bool | None
    """None where that cannot be told."""


def find_leftovers(
    out: Path, current: Collection[Path], input_paths: Collection[str], settings_hash: str, memo: FileMemo
) -> Iterator[Leftover]:
    """The pictures other than `current`. `input_paths` are this command's inputs, as an Origin has them."""
    for kind in KINDS:
        suffixes = {medium.suffix(kind) for medium in Medium}
        for path in sorted((out / kind).glob("[!.]*")):
            if path in current or path.suffix not in suffixes:
                continue
            origin = origin_of(path)
            if origin is None:
                yield Leftover(path, None, is_outdated=False, is_edited=None)
                continue
            # An input's result stays behind when the input can no longer be read, or its results get another name.
            is_outdated = origin.settings_hash != settings_hash or origin.input_path in input_paths
            yield Leftover(path, origin, is_outdated, _is_edited(path, origin, memo) if is_outdated else None)


def _is_edited(path: Path, origin: Origin, memo: FileMemo) -> bool | None:
    try:
        return was_edited(path, origin, memo) if origin.pixels_hash else None
    except InputError:
        return None


def mark_outdated(leftovers: list[Leftover], out: Path, tables: TableFiles) -> list[str]:
    """List the outdated pictures in TABLE, or remove it if there are none. Returns what to tell the user."""
    outdated = [leftover for leftover in leftovers if leftover.is_outdated]
    if not outdated:
        tables.remove(TABLE)
        return []
    words = {True: "yes", False: "no", None: "unknown"}
    rows = [(leftover.path.relative_to(out).as_posix(), words[leftover.is_edited]) for leftover in outdated]
    table = tables.write(TABLE, [as_csv([("file", "edited"), *rows])])
    paths = [leftover.path for leftover in outdated]
    return [
        f"Outdated, from an earlier release, model, options or input: {first_few(paths)}. "
        f"{table} lists them. Predicting their images again replaces those that it lists as not edited."
    ]
