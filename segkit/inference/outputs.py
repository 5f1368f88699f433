"""Whether a picture may be written where a file already is. A file is replaced only if that loses nothing."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

import numpy as np
from PIL import Image

from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.inference.file_memo import FileMemo
from segkit.io.files import digest, digest_file, numbered_paths, put_in_place, write_atomically
from segkit.io.provenance import Origin, add_origin, encode_with_origin, is_unchanged, origin_of
from segkit.runtime.console import say


class State(Enum):
    """What is at the path of a result."""

    MISSING = auto()
    CURRENT = auto()
    OUTDATED = auto()
    """As segkit wrote it, but with another model or options, or before the input was edited."""
    CORRECTED = auto()
    """segkit's result for this input, with pixels that someone has changed."""
    RELEASE_0_1 = auto()
    """With no hash of its pixels, so it may have been corrected."""
    OTHER_INPUT = auto()
    """segkit's result for another input of the same name."""
    DAMAGED = auto()
    FOREIGN = auto()


WRITABLE = (State.MISSING, State.OUTDATED)


def hash_input(image: Path, memo: FileMemo) -> str:
    try:
        return memo.recall("hash", image, lambda: digest_file(image))
    except FileNotFoundError:
        raise InputError(f"{image} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{image} cannot be read ({error.strerror}). Check the path and its permissions.") from None


def origin_for(image: Path, input_hash: str, out: Path, settings_hash: str) -> Origin:
    """What all results of this input have in common. The kind is left empty."""
    return Origin(
        "",
        input_path=path_from(out, image),
        input_path_hash=digest([str(image.resolve())]),
        input_hash=input_hash,
        settings_hash=settings_hash,
    )


def path_from(out: Path, image: Path) -> str:
    absolute = image.parent.resolve() / image.name
    try:
        return Path(os.path.relpath(absolute, out.resolve())).as_posix()
    except ValueError:  # on another drive
        return absolute.as_posix()


def was_edited(path: Path, origin: Origin, memo: FileMemo) -> bool:
    """Of a picture whose origin has a hash of its pixels."""
    return not memo.recall("unchanged", path, lambda: is_unchanged(path, origin))


@dataclass(frozen=True)
class Output:
    """One picture for one input."""

    image: Path
    path: Path
    origin: Origin
    """That of the picture to be written."""
    memo: FileMemo

    def state(self) -> State:
        if not os.path.lexists(self.path):
            return State.MISSING
        if self.path.is_file() and self.path.stat().st_size == 0:  # as a power cut leaves it
            return State.MISSING
        found = origin_of(self.path)
        if found is None or found.kind not in ("", self.origin.kind):
            return State.FOREIGN
        if not found.pixels_hash:
            return State.RELEASE_0_1
        if found.input_hash != self.origin.input_hash and not self._is_from_same_place(found):
            return State.OTHER_INPUT
        try:
            if was_edited(self.path, found, self.memo):
                return State.CORRECTED
        except InputError:
            return State.DAMAGED
        return State.CURRENT if self.has_same_sources(found) else State.OUTDATED

    def has_same_sources(self, found: Origin | None) -> bool:
        """Whether a picture was predicted from this input as it is now, with this model and these options."""
        if found is None:
            return False
        return found.input_hash == self.origin.input_hash and found.settings_hash == self.origin.settings_hash

    def _is_from_same_place(self, found: Origin) -> bool:
        """Other bytes at the same place are an edited input. At another place, they are another input."""
        return found.input_path == self.origin.input_path or found.input_path_hash == self.origin.input_path_hash

    def write(self, pixels: np.ndarray, labels: LabelSpace | None = None) -> State:
        """Write the picture unless that would lose something, and return what is at the path then."""
        origin = self.origin.with_classes(labels) if labels else self.origin
        content, origin = encode_with_origin(pixels, origin)
        return self._replace(origin, lambda: write_atomically(self.path, content, sync=False))

    def adopt(self, aside: Path, labels: LabelSpace) -> State:
        """As `write`, for a TIFF or a video that was written piece by piece at `aside_of(self.path)`."""
        origin = add_origin(aside, self.origin.with_classes(labels))
        return self._replace(origin, lambda: put_in_place(aside, self.path))

    def _replace(self, origin: Origin, write: Callable[[], None]) -> State:
        state = self.state()  # as late as can be, because masks get corrected while a long command runs
        if state is State.RELEASE_0_1:
            state = self._compare_release_0_1(origin)
        if state not in (*WRITABLE, State.CURRENT):
            return state
        write()
        return State.CURRENT

    def _compare_release_0_1(self, new: Origin) -> State:
        """Such a picture is known to hold no one's work only if it has the very pixels that would replace it."""
        try:
            if is_unchanged(self.path, new):
                return State.OUTDATED
        except InputError:
            return State.DAMAGED
        found = origin_of(self.path)
        return State.RELEASE_0_1 if found and self._is_from_same_place(found) else State.OTHER_INPUT

    def explain(self, state: State) -> str:
        """Why the picture was not written, and how to get it."""
        causes = {
            State.CORRECTED: "was changed after segkit wrote it",
            State.RELEASE_0_1: "is from segkit 0.1 and differs from the new result, perhaps by a correction",
            State.OTHER_INPUT: f"exists and seems to be the result of another image than {self.image}",
            State.DAMAGED: "is damaged and cannot be checked for corrections",
            State.FOREIGN: f"exists and is not marked as segkit's result for {self.image}",
        }
        remedy = "For a new one, move it away or choose another --out."
        return f"{self.path} {causes[state]}, so it is kept and not overwritten. {remedy}"


def write_attention(png: bytes, image: Path, path: Path) -> Path:
    """Returns where the picture is: at `path`, or under a numbered name if an earlier one there must be kept."""
    memo = FileMemo(path.parent)
    origin = replace(origin_for(image, hash_input(image, memo), path.parent, ""), kind="attention")
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
    candidates = numbered_paths(path)
    while True:
        output = Output(image, next(candidates), origin, memo)
        state = output.write(pixels)
        if state is State.CURRENT:
            return output.path
        if output.path == path and state not in (State.CORRECTED, State.RELEASE_0_1):
            raise InputError(output.explain(state))
        say(f"{output.path} is kept, because it may hold your changes.")
