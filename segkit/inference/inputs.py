"""The images and videos that the arguments of `predict` stand for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from segkit.core.errors import InputError, first_few
from segkit.inference.media import KINDS, Medium
from segkit.inference.table_files import TableFiles
from segkit.io.camera import camera_number
from segkit.io.files import output_names, visible_files
from segkit.io.images import describe_unsupported, is_image, is_unsupported_image, looks_like_image
from segkit.io.provenance import origin_of
from segkit.io.video import VIDEO_SUFFIXES, is_video
from segkit.runtime.console import say


@dataclass
class Inputs:
    images: list[Path] = field(default_factory=list)
    """And videos, or a camera."""
    unsupported: list[Path] = field(default_factory=list)
    """Images in formats that segkit does not read."""
    unreadable: list[InputError] = field(default_factory=list)
    """Folders and links, which may hide more images."""

    def failures(self) -> list[str]:
        messages = [*map(str, self.unreadable), *map(describe_unsupported, self.unsupported)]
        return list(dict.fromkeys(messages))


def noun_for(inputs: list[Path]) -> str:
    has_video = any(path.suffix.lower() in VIDEO_SUFFIXES or camera_number(path) is not None for path in inputs)
    return "inputs" if has_video else "images"


def find_images(names: Sequence[str], out: Path) -> Inputs:
    """The files named, and the images and videos below the folders named, each once and without `out`'s results."""
    inputs = Inputs()
    paths = [Path(name).expanduser() for name in names]
    if len(paths) > 1 and any(camera_number(path) is not None for path in paths):
        raise InputError("A camera runs until it is stopped, so it must be the only input. Give the others apart.")
    found: list[Path] = []
    others: list[Path] = []
    for path in paths:
        if path.is_dir():
            files = visible_files(path, inputs.unreadable.append)
            readable = dict.fromkeys(filter(_is_input, files))
            found += _without_results(list(readable), out)
            inputs.unsupported += _unsupported_without_copy(files)
            others += (file for file in files if file not in readable and not is_unsupported_image(file))
        else:
            found.append(path)
    _mention_others(set(others) - set(found), out)
    inputs.images = _each_once(found)
    inputs.unsupported = _each_once(inputs.unsupported)
    if not inputs.images:
        nothing = f"There is no image to read in {', '.join(names)}. Give images, videos, or folders that hold some."
        raise InputError("\n".join([nothing, *inputs.failures()]))
    return inputs


def _is_input(file: Path) -> bool:
    if is_image(file):
        return True
    if not file.is_file():  # reading a pipe would wait for ever
        return False
    if _has_extension(file):  # so a backup or an overview, such as x.tif.ovr, is none
        return file.suffix.lower() in VIDEO_SUFFIXES and is_video(file)
    return looks_like_image(file) or is_video(file)


def _has_extension(file: Path) -> bool:
    """The end of scan.001 or of `plot 3.2 north` is none."""
    return bool(re.fullmatch(r"\.(?![0-9]+$)\w+~?", file.suffix))


def _mention_others(files: set[Path], out: Path) -> None:
    """By extension, as a folder may hold thousands of label files. segkit's own tables need no mention."""
    tables = TableFiles(out)
    others = sorted(file for file in files if not (tables.was_written(file.name) and file.parent.samefile(out)))
    if not others:
        return
    by_extension = Counter(file.suffix.lower() for file in others if _has_extension(file))
    counted = [f"{count:,} {extension} file{'s' * (count > 1)}" for extension, count in by_extension.most_common()]
    named = [file for file in others if not _has_extension(file)]
    listed = ", ".join(first_few(part, 10) for part in (counted, named) if part)
    say(f"Passed over, as neither images nor videos: {listed}.")


def _each_once(files: list[Path]) -> list[Path]:
    real = _real_folders(files)
    first: dict[Path, Path] = {}
    for file in files:
        first.setdefault(real[file.parent] / file.name, file)
    return list(first.values())


def _real_folders(files: list[Path]) -> dict[Path, Path]:
    """Resolving a path is slow, and many files share a folder."""
    return {folder: folder.resolve() for folder in {file.parent for file in files}}


def _without_results(images: list[Path], out: Path) -> list[Path]:
    """`out` may be inside an input folder. A mask whose comment is lost is known by having an image's name."""
    real = _real_folders(images)
    result_folders = {(out / kind).resolve() for kind in KINDS}
    images = [image for image in images if real[image.parent] not in result_folders or not origin_of(image)]
    masks = (out / "masks").resolve()
    elsewhere = [image for image in images if real[image.parent] not in result_folders]
    names = {*output_names(elsewhere), *(image.stem for image in elsewhere)}
    suffixes = {medium.suffix("masks") for medium in Medium}
    mask_paths = {masks / (name + suffix) for name in names for suffix in suffixes}
    return [image for image in images if real[image.parent] / image.name not in mask_paths]


def _unsupported_without_copy(files: list[Path]) -> list[Path]:
    """Cameras put a JPEG beside each raw file, and converters put their copy beside the original."""
    readable = {file.with_suffix("") for file in files if is_image(file)}
    copied, missing = [], []
    for file in filter(is_unsupported_image, files):
        uncompressed = file.with_suffix("") if file.suffix.lower() == ".gz" else file
        if readable & {file, uncompressed, uncompressed.with_suffix("")}:
            copied.append(file)
        else:
            missing.append(file)
    if copied:
        say(f"segkit does not read the format of {first_few(copied)}. It uses the image of the same name beside each.")
    return missing
