"""What every tool's annotations come down to: named shapes on an image, drawn over a background."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import BACKGROUND, IGNORE, MAX_CLASSES, is_background
from segkit.data.custom.formats.shapes import Patch, Shape, Size, cover_picture
from segkit.data.sample import Sample
from segkit.io.files import stamp
from segkit.io.images import MAX_PIXELS
from segkit.io.masks import MaskFile

IGNORED_NAME = "__ignore__"
FOREGROUND = "foreground"
CHECKED = "checked"
"""The flag or tag by which a person accepts a draft as it is."""


@dataclass
class Annotation:
    """One image's shapes."""

    image: str
    """As the file names it."""
    shapes: list[Shape] = field(default_factory=list)
    size: Size | None = None
    split: str | None = None
    author: str | None = None
    error: str | None = None
    """Why the shapes could not be read. The check reports it, with the other broken files."""
    is_checked: bool = False
    """A person has marked the image as done."""


@dataclass
class Document:
    """One file of annotations."""

    annotations: list[Annotation]
    classes: list[str] = field(default_factory=list)
    """Those that it declares, in its order."""
    notes: list[str] = field(default_factory=list)


class Format(NamedTuple):
    title: str
    suffix: str | tuple[str, ...]
    recognises: Callable[[Path], bool]
    read: Callable[[Path], Document]
    file_per_image: bool = False
    overlap: str = "smaller"
    """Which of two shapes lies on top: the `later`, where the tool keeps an order, or else the `smaller`."""


def drawn_names(names: Iterable[str], source: Path) -> tuple[str, ...]:
    """The name of each raw value: the background, then the other names in their order."""
    others = [name for name in dict.fromkeys(names) if name != IGNORED_NAME and not is_background(name)]
    if len(others) >= MAX_CLASSES:
        raise InputError(f"{source} names {len(others) + 1} classes; segkit takes up to {MAX_CLASSES}. Merge some.")
    return (BACKGROUND, *others)


def stated_size(height: object, width: object) -> Size | None:
    """Exporters write null, 0 or nothing where they do not know."""
    size = int(float(str(height or 0))), int(float(str(width or 0)))
    return size if all(size) else None


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 16)


@contextmanager
def reading(source: object, tool: str) -> Iterator[None]:
    """Turn a missing field or a malformed shape into an error that names the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OSError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{source} is not a valid {tool} annotation ({cause}). Correct it, or export it again."
        ) from None


@dataclass(frozen=True)
class Style:
    """How a dataset's shapes are drawn. All but the first two are the `data` keys of the same names."""

    tool: str
    names: tuple[str, ...]
    overlap: str
    boxes: str | None = None
    run_order: str | None = None
    class_property: str | None = None
    labelled_area: str | None = None

    def value_of(self, shape: Shape) -> int:
        if shape.name == IGNORED_NAME or (not shape.is_outline and self.boxes == "ignore"):
            return IGNORE
        return self.names.index(shape.name) if shape.name in self.names else 0


def _layer_then_largest(drawn: tuple[Patch, Shape]) -> tuple[int, int]:
    """The order of painting, in which the last lies on top."""
    patch, shape = drawn
    return shape.layer, -int(np.count_nonzero(patch.covered))


@dataclass(frozen=True)
class ShapeDrawing:
    """The `Drawing` of a sample whose labels are shapes."""

    annotation: Annotation
    files: Sequence[Path]
    style: Style

    @property
    def has_pictures(self) -> bool:
        """Its shapes are mask files, one for each class."""
        return any(shape.cover is cover_picture for shape in self.annotation.shapes[:1])

    def draw(self, sample: Sample) -> MaskFile:
        if self.annotation.error:
            raise InputError(self.annotation.error)
        if self.has_pictures:
            return self._draw_pictures(sample)
        size = self.annotation.size or sample.image_size()
        return sample.part_of_whole(self.version, lambda: self._draw_shapes(size, sample.image))

    def _draw_pictures(self, sample: Sample) -> MaskFile:
        """A mask for each class. Each has the image's pages and windows."""
        masks = [sample.read_picture_of_labels(shape.geometry) for shape in self.annotation.shapes]
        size = masks[0].pixels.shape
        patches = []
        for mask, shape in zip(masks, self.annotation.shapes, strict=True):
            if mask.pixels.shape != size:
                raise InputError(f"{self.files[0]} and {shape.geometry} differ in size. Export both at their image's.")
            patches.append((cover_picture(mask, size), shape))
        return self._paint(patches, size).only_where(masks[0].valid)

    def _draw_shapes(self, size: Size, image: Path) -> MaskFile:
        height, width = size
        shapes = [shape for shape in self.annotation.shapes if shape.is_outline or self.style.boxes != "skip"]
        with reading(f"{self.files[0]} ({image.name})", self.style.tool):
            if min(size) < 1 or height * width > MAX_PIXELS:
                raise ValueError(f"it states a size of {width}x{height}")
            return self._paint([(self._cover(shape, size), shape) for shape in shapes], size)

    def _paint(self, patches: list[tuple[Patch, Shape]], size: tuple[int, ...]) -> MaskFile:
        if self.style.overlap == "smaller":
            patches.sort(key=_layer_then_largest)
        elif self.style.boxes == "ignore":  # so that a box never hides its own object's outline
            patches.sort(key=lambda drawn: drawn[1].is_outline)
        canvas = np.zeros(size, np.uint8)
        for patch, shape in patches:
            patch.paint(canvas, self.style.value_of(shape))
        return MaskFile(canvas)

    def version(self) -> str:
        return str([self.style, self.annotation.image, self.annotation.author, *map(stamp, self.files)])

    def _cover(self, shape: Shape, size: Size) -> Patch:
        if self.style.run_order == "rows":  # the rows of an image are the columns of its transpose
            return shape.cover(shape.geometry, size[::-1]).transposed()
        return shape.cover(shape.geometry, size)
