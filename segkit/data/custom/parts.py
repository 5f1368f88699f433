"""Files that hold several samples: the pages of a stack, and the windows of a large scene."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import first_few
from segkit.core.labels import IGNORE, LabelSpace
from segkit.data.choice import Choice, Reading
from segkit.data.custom.formats.annotations import ShapeDrawing
from segkit.data.custom.pairs.listing import Listing
from segkit.data.custom.scene_size import FEW_FILES, propose_window
from segkit.data.inspector import Inspector
from segkit.data.sample import PART_MARK, Sample
from segkit.data.survey import survey
from segkit.data.trained import Trained
from segkit.io.headers import Header
from segkit.io.label_rasters import lies_on
from segkit.io.windows import cut_into_windows

_ONE_PICTURE = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".ppm", ".pgm", ".pbm", ".npy", ".mat")
"""Among many files, the headers of these are not read: they are neither stacks nor georeferenced."""


def divide_into_parts(
    listing: Listing, config: DataConfig, trained: Trained | None, inspector: Inspector
) -> int | None:
    """Replace each of the listing's stacks and scenes with its parts. Returns `data.window`, as given or proposed."""
    labelled = [sample for members in listing.splits.values() for sample in members]
    unmasked = [sample for members in listing.unmasked.values() for sample in members]
    headers = _headers(labelled, unmasked, config, inspector)
    if config.pages == "first":
        if stacks := [path for path, header in headers.items() if header.pages > 1]:
            listing.notes.append(f"By data.pages, only the first page counts of {first_few(stacks, 3)}")
        headers = {path: header._replace(pages=1) for path, header in headers.items()}
    for splits in (listing.splits, listing.unmasked):
        for split, members in splits.items():
            splits[split] = [_described(sample, headers) for sample in members]
    is_as_before = config.window is not None or (trained and trained.is_own_folder)
    side = config.window if is_as_before else propose_window(listing.splits, config, trained)
    for splits in (listing.splits, listing.unmasked):
        for split, members in splits.items():
            splits[split] = [part for sample in members for part in _parts(sample, side)]
    listing.notes += _describe_parts([sample for members in listing.splits.values() for sample in members])
    return side


def parts_of_unlabelled(samples: list[Sample], config: DataConfig, inspector: Inspector) -> list[Sample]:
    """Images without masks, divided as the labelled ones are."""
    listing = Listing(unmasked={"": samples})
    divide_into_parts(listing, config.model_copy(update={"window": config.window or 0}), None, inspector)
    return listing.unmasked[""]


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
    if not lies_on(mask, image):
        question = f"By their coordinates, {mask} lies nowhere on {image}. Check that each states its true place."
        raise Choice(
            question, [Reading("Masks fit pixel for pixel, and coordinates do not count.", {"georeferenced": False})]
        )


def _parts(sample: Sample, side: int | None) -> Iterator[Sample]:
    """A pair that does not fit together stays whole, and the check says what is wrong with it."""
    header = sample.header
    if header and header.pages > 1 and not sample.has_unequal_pages:
        digits = len(str(header.pages))
        for page in range(header.pages):
            yield replace(sample, id=f"{sample.id}{PART_MARK}page{page + 1:0{digits}}", page=page)
    elif header and side and max(header.size) > side and _mask_fits(sample):
        digits = len(str(max(header.size)))
        for window in cut_into_windows(header.size, side):
            place = f"y{window.top:0{digits}}x{window.left:0{digits}}"
            yield replace(sample, id=f"{sample.id}{PART_MARK}{place}", window=window)
    else:
        yield sample


def _mask_fits(sample: Sample) -> bool:
    is_resized = sample.is_regridded or sample.decoding.mask_frame != "upright"
    has_same_size = sample.mask_header is None or sample.mask_header.size == sample.image_size()
    return (is_resized or has_same_size) and not sample.has_unequal_pages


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
