"""Files that hold several samples: the pages of a stack, and the windows of a large scene."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import IGNORE, LabelSpace
from segkit.data.choice import Choice, Reading
from segkit.data.custom.formats.annotations import ShapeDrawing
from segkit.data.custom.names import split_name
from segkit.data.custom.pairs.listing import Listing
from segkit.data.custom.splits.listed import Splits
from segkit.data.custom.traits import evenly_spaced
from segkit.data.inspector import Inspector
from segkit.data.sample import PART_MARK, Sample
from segkit.data.survey import survey
from segkit.data.trained import Trained
from segkit.io.ground import grid_of
from segkit.io.headers import Header
from segkit.io.images import MAX_PIXELS
from segkit.io.label_rasters import source_window
from segkit.io.windows import Window, cut_into_windows

WINDOW = 1024
LARGE_SIDE = 2048
"""An image with a longer side may be a scene."""
BEYOND_A_CAMERA = 120_000_000
"""An image of more pixels is one."""
FEW_FILES = 16
MANY_REGIONS, SMALLEST_REGION = 100, 16
"""So are a few large images whose labels mark that many regions, of at least that many pixels."""
SMALLEST_TO_DIVIDE = 256
"""A lone image is split by area if it has the pixels of a square with this side. It is cut into 3 x 3 or more."""

_ONE_PICTURE = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".ppm", ".pgm", ".pbm", ".npy", ".mat")
"""Among many files, the headers of these are not read: they are neither stacks nor georeferenced."""


def divide_into_parts(
    listing: Listing, config: DataConfig, trained: Trained | None, inspector: Inspector
) -> int | None:
    """Replace each of the listing's stacks and scenes with its parts. Returns `data.window`, as given or proposed."""
    if config.reads_plain_pictures:
        return 0
    labelled = [sample for members in listing.splits.values() for sample in members]
    unmasked = [sample for members in listing.unmasked.values() for sample in members]
    headers = _headers(labelled, unmasked, config, inspector)
    for splits in (listing.splits, listing.unmasked):
        for split, members in splits.items():
            splits[split] = [_described(sample, headers) for sample in members]
    is_as_before = config.window is not None or (trained and trained.is_own_folder)
    side = config.window if is_as_before else _propose_window(listing.splits, config, trained)
    for splits in (listing.splits, listing.unmasked):
        for split, members in splits.items():
            splits[split] = [part for sample in members for part in _parts(sample, side)]
    listing.notes += _describe_parts([sample for members in listing.splits.values() for sample in members])
    return side


def without_blank_windows(samples: list[Sample], labels: LabelSpace, inspector: Inspector) -> list[Sample]:
    """A window in which every pixel is nodata or unlabelled has nothing to learn from or to score."""
    windows = [sample for sample in samples if sample.window and sample.mask]
    if not windows:
        return samples
    regions = survey(windows, labels, inspector).regions
    is_ignored = regions.label == IGNORE
    ignored = np.bincount(regions.sample[is_ignored], regions.pixels[is_ignored], len(windows))
    blank = {sample.key for sample, count in zip(windows, ignored, strict=True) if count == math.prod(sample.size())}
    return [sample for sample in samples if sample.key not in blank] or samples


def _headers(
    labelled: list[Sample], unmasked: list[Sample], config: DataConfig, inspector: Inspector
) -> dict[Path | None, Header]:
    """Of the images and their masks. A file that cannot be read has none, and the check will name it."""
    are_all_read = len(labelled) <= FEW_FILES or bool(config.window)
    paths = []
    for sample in [*labelled, *unmasked]:
        files = [sample.image, *filter(None, [_mask_picture(sample)])]
        if are_all_read or not all(path.suffix.lower() in _ONE_PICTURE for path in files):
            paths += files
    found = zip(paths, inspector.headers(paths), strict=True)
    readable: dict[Path | None, Header] = {path: header for path, header in found if isinstance(header, Header)}
    if config.georeferenced is False:
        readable = {path: header.without_georeferencing() for path, header in readable.items()}
    if config.pages == "first":
        readable = {path: header._replace(pages=1) for path, header in readable.items()}
    return readable


def _mask_picture(sample: Sample) -> Path | None:
    """None where the labels are shapes."""
    has_shapes = isinstance(sample.drawing, ShapeDrawing) and not sample.drawing.has_pictures
    return None if has_shapes else sample.mask


def _described(sample: Sample, headers: dict[Path | None, Header]) -> Sample:
    if (header := headers.get(sample.image)) is None:
        return sample
    has_shapes = sample.drawing and not _mask_picture(sample)
    sample = replace(sample, header=header, mask_header=Header(header.size) if has_shapes else headers.get(sample.mask))
    if sample.is_regridded and sample.mask:
        _require_overlap(sample.image, sample.mask)
    return sample


def _require_overlap(image: Path, mask: Path) -> None:
    grid = grid_of(image)
    if not source_window(grid_of(mask), grid, Window.whole(grid.shape)).area:
        question = f"By their coordinates, {mask} lies nowhere on {image}. Check that each states its true place."
        raise Choice(
            question, [Reading("Masks fit pixel for pixel, and coordinates do not count.", {"georeferenced": False})]
        )


def _propose_window(splits: Splits, config: DataConfig, trained: Trained | None) -> int | None:
    samples = [sample for members in splits.values() for sample in members]
    pictures = {sample.image: sample.header for sample in samples if sample.header and sample.header.pages == 1}
    to_train = splits.get("", []) + splits.get(split_name(config.train_split), [])
    is_alone = len(to_train) == 1 and split_name(config.val_split) not in splits and to_train[0].image in pictures
    if is_alone and not trained:
        side = math.isqrt(math.prod(pictures[to_train[0].image].size))
        return min(math.ceil(side / 3), WINDOW) if side >= SMALLEST_TO_DIVIDE else None

    large = [sample for sample in samples if sample.image in pictures and max(pictures[sample.image].size) > LARGE_SIDE]
    scenes = [sample for sample in large if pictures[sample.image].is_georeferenced]
    if trained:  # a model that learnt from whole images chooses the scale of a large one, for which it needs all of it
        most = 0 if trained.data and trained.data.window else MAX_PIXELS
    else:
        most = 0 if len(samples) <= FEW_FILES and _have_many_regions(large, pictures) else BEYOND_A_CAMERA
    scenes += [
        sample
        for sample in large
        if not pictures[sample.image].is_georeferenced and math.prod(pictures[sample.image].size) > most
    ]
    # The images whose headers were not read are taken to be of a usual size.
    total = sum(math.prod(header.size) for header in pictures.values()) + (len(samples) - len(pictures)) * WINDOW**2
    return WINDOW if 2 * sum(math.prod(pictures[sample.image].size) for sample in scenes) > total else None


def _have_many_regions(samples: Sequence[Sample], headers: dict[Path, Header]) -> bool:
    """A scene holds many things that are small for it, which shrinking would blur. A photograph holds a few."""
    counts = []
    plain = [sample for sample in samples if not headers[sample.image].is_georeferenced]
    for sample in evenly_spaced([s for s in plain if math.prod(headers[s.image].size) <= BEYOND_A_CAMERA], 3):
        with suppress(InputError):
            pixels = sample.read_mask_file().pixels
            values, areas = np.unique(pixels[::16, ::16], return_counts=True)
            is_marked = pixels != values[areas.argmax()]
            outlines, _ = cv2.findContours(is_marked.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            counts.append(sum(cv2.contourArea(outline) >= SMALLEST_REGION for outline in outlines))
    return bool(counts) and bool(np.median(counts) >= MANY_REGIONS)


def _parts(sample: Sample, side: int | None) -> Iterator[Sample]:
    """A pair that does not fit together stays whole, and the check says what is wrong with it."""
    header, mask = sample.header, sample.mask_header
    if header is None or sample.has_unequal_pages:
        yield sample
    elif header.pages > 1:
        digits = len(str(header.pages))
        for page in range(header.pages):
            yield replace(sample, id=f"{sample.id}{PART_MARK}page{page + 1:0{digits}}", page=page)
    elif (
        not side
        or max(header.size) <= side
        or (mask and mask.size != header.size and not sample.is_regridded and sample.decoding.mask_frame == "upright")
    ):
        yield sample
    else:
        digits = len(str(max(header.size)))
        for window in cut_into_windows(header.size, side):
            place = f"y{window.top:0{digits}}x{window.left:0{digits}}"
            yield replace(sample, id=f"{sample.id}{PART_MARK}{place}", window=window)


def _describe_parts(samples: Sequence[Sample]) -> Iterator[str]:
    def files(chosen: list[Sample]) -> str:
        return first_few(list(dict.fromkeys(sample.image.name for sample in chosen)), 3)

    if pages := [sample for sample in samples if sample.page is not None]:
        yield f"Each of the {len(pages):,} pages of {files(pages)} counts as an image."
    if windows := [sample for sample in samples if sample.window]:
        height, width = windows[0].size()
        yield (
            f"Each of the {len(windows):,} windows of {files(windows)} counts as an image, of about {width}x{height}. "
            "data.window=0 keeps images whole."
        )
    if regridded := [sample for sample in samples if sample.is_regridded]:
        yield f"The masks of {files(regridded)} are on another grid, and are laid over them by their coordinates."
