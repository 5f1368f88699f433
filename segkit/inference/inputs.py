"""The images that the arguments of `predict` stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from segkit.core.errors import InputError, first_few
from segkit.inference.outputs import EXTENSIONS
from segkit.io.files import output_names, visible_files
from segkit.io.images import describe_unsupported, is_image, is_unsupported_image
from segkit.io.provenance import origin_of
from segkit.runtime.console import say


@dataclass
class Inputs:
    images: list[Path] = field(default_factory=list)
    unsupported: list[Path] = field(default_factory=list)
    """Images in formats that segkit does not read."""
    unreadable: list[InputError] = field(default_factory=list)
    """Folders and links, which may hide more images."""

    def failures(self) -> list[str]:
        messages = [*map(str, self.unreadable), *map(describe_unsupported, self.unsupported)]
        return list(dict.fromkeys(messages))


def find_images(names: Sequence[str], out: Path) -> Inputs:
    """The files named, and the images below the folders named, each once and without the results in `out`."""
    inputs = Inputs()
    paths = [Path(name).expanduser() for name in names]
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            files = visible_files(path, inputs.unreadable.append)
            found += _without_results([file for file in files if is_image(file)], out)
            inputs.unsupported += _unsupported_without_copy(files)
        else:
            found.append(path)
    inputs.images = _each_once(found)
    inputs.unsupported = _each_once(inputs.unsupported)
    if not inputs.images:
        nothing = f"There is no image to read in {', '.join(names)}. Give image files, or folders that hold some."
        raise InputError("\n".join([nothing, *inputs.failures()]))
    return inputs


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
    result_folders = {(out / kind).resolve() for kind in EXTENSIONS}
    images = [image for image in images if real[image.parent] not in result_folders or not origin_of(image)]
    masks = (out / "masks").resolve()
    elsewhere = [image for image in images if real[image.parent] not in result_folders]
    mask_paths = {masks / f"{name}.png" for name in output_names(elsewhere)}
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
