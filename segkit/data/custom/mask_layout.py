"""Masks as pictures: in folders of their own, or beside their images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from segkit.config import DataConfig
from segkit.data.custom.folders import Found, index_by_name, place_of, plain, sample_id, split_name
from segkit.data.custom.text import read_text
from segkit.data.sample import Sample
from segkit.errors import InputError, some
from segkit.images import is_image

_USUAL_SUFFIX = re.compile(r".+?([ _.-](masks?|labels?|l|gt|seg|annot|annotation))")


def mask_layout(root: Path, files: list[Path], config: DataConfig) -> Found | None:
    places = {path: place_of(path, root, config) for path in files if is_image(path)}
    places = {path: place for path, place in places.items() if place.role != "other"}
    masks = {path for path, place in places.items() if place.role == "mask"} or _masks_beside(list(places), config)
    if not masks:
        return None
    groups: dict[tuple[str | None, tuple[str, ...]], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    in_image_folders = {(place.split, place.rest) for place in places.values() if place.role == "image"}
    beside, unused = {path.parent for path in masks}, []
    is_organised = any(place.split or place.role == "image" for place in places.values())
    for path, (split, role, rest) in places.items():
        is_stray = not (role or split or path.parent in beside) and (not rest or (split, rest) in in_image_folders)
        if is_stray and is_organised:
            unused.append(path)  # such as a preview at the top of the folder
        else:
            groups[split, rest][path in masks].append(path)

    folders = sorted({path.parent.relative_to(root).as_posix() for path in masks})
    found = Found(f"images with masks in {some(folders, 3)}")
    for (split, _), (images, own_masks) in groups.items():
        if own_masks or (split != "test" and (split or places[images[0]].role)):
            for sample in _pair(images, own_masks, root, config):
                found.add(split, sample)
        elif split:
            found.splits[split] += [Sample(sample_id(path, root), path) for path in images]
        else:
            unused += images
    if not any(images and own_masks for images, own_masks in groups.values()):
        others = sorted({path.parent.relative_to(root).as_posix() for path in places.keys() - masks}) or ["no folder"]
        raise InputError(
            f"{root} has masks in {some(folders)} and images in {some(others)}, and which belong together is unclear. "
            "Name the two folders with data.images=NAME and data.masks=NAME."
        )
    if unused:
        found.notes.append(f"Left out, as they lie outside the image folders: {some(unused, 3)}")
    return _split_by_lists(found, root, files)


def _masks_beside(paths: list[Path], config: DataConfig) -> set[Path]:
    if config.mask_suffix:
        return {path for path in paths if plain(path.stem).endswith(plain(config.mask_suffix))}
    stems = {(path.parent, plain(path.stem)) for path in paths}
    named = {path: match[1] for path in paths if (match := _USUAL_SUFFIX.fullmatch(plain(path.stem)))}
    used = {end for path, end in named.items() if (path.parent, plain(path.stem).removesuffix(end)) in stems}
    return {path for path, end in named.items() if end in used}


def _pair(image_files: list[Path], mask_files: list[Path], root: Path, config: DataConfig) -> Iterator[Sample]:
    images, masks = index_by_name(image_files, "data.images"), index_by_name(mask_files, "data.masks")
    suffix = _infer_suffix(images, masks) if config.mask_suffix is None else plain(config.mask_suffix)
    if config.mask_suffix is not None:  # the other kinds of mask are not wanted
        kinds = {name: _suffix_of(name, images) for name in masks}
        masks = {name: path for name, path in masks.items() if kinds[name] in (None, suffix)}
    mask_folder = mask_files[0].parent if mask_files else root / "masks"
    for name, image in images.items():
        mask = masks.pop(name + suffix, None) or masks.pop(name, None)
        yield Sample(sample_id(image, root), image, mask or mask_folder / f"{image.stem}{suffix}.png")
    like = image_files[0] if image_files else root / "images/any.jpg"
    for name, mask in masks.items():
        image = like.with_stem(mask.stem[: -len(suffix)] if suffix and name.endswith(suffix) else mask.stem)
        if image.exists():
            raise InputError(f"{image} has two masks; one is {mask}. Choose with data.mask_suffix, or remove it.")
        yield Sample(sample_id(image, root), image, mask)


def _suffix_of(mask: str, images: dict[str, Path]) -> str | None:
    """What follows the longest image name that the mask's name starts with."""
    cuts = [len(mask), *(match.start() for match in reversed(list(re.finditer("[ _.-]", mask))))]
    return next((mask[cut:] for cut in cuts if mask[:cut] in images), None)


def _infer_suffix(images: dict[str, Path], masks: dict[str, Path]) -> str:
    counts = Counter(suffix for name in masks if (suffix := _suffix_of(name, images)) is not None)
    (first, _), (second, rivals), *_ = [*counts.most_common(2), ("", 0), ("", 0)]
    if rivals and 2 * sum(name + first in masks and name + second in masks for name in images) >= len(images):
        raise InputError(
            f"The images in {next(iter(images.values())).parent} each have several masks, whose names end in "
            f"'{first}' and '{second}'. Choose one kind with data.mask_suffix."
        )
    return first


def _split_by_lists(found: Found, root: Path, files: list[Path]) -> Found:
    """VOC and CVAT list each split's images in ImageSets/Segmentation, and may hold more images than they list."""
    lists = [
        path for path in files if plain(path.as_posix()).endswith(f"imagesets/segmentation/{plain(path.stem)}.txt")
    ]
    if not lists or set(found.splits) != {""}:
        return found
    names = {split_name(path.stem): path for path in lists}
    if "trainval" in names and "train" in names:
        del names["trainval"]
    by_id = {plain(re.sub("(?i)^(.*/)?(jpeg)?images/", "", sample.id)): sample for sample in found.splits.pop("")}
    listed = set()
    for split, path in names.items():
        ids = dict.fromkeys(line.strip().replace("\\", "/") for line in read_text(path).splitlines() if line.strip())
        for id in ids:
            sample = by_id.get(plain(id)) or by_id.get(plain(id.rpartition(".")[0]))
            if not sample:
                raise InputError(
                    f"{path} lists '{id}', which has neither image nor mask. Add them, or remove the line."
                )
            found.add("" if split in ("default", "trainval") else split, sample)
            listed.add(sample.id)
    if unlisted := [sample.id for sample in by_id.values() if sample.id not in listed]:
        found.notes.append(f"Left out, as ImageSets/Segmentation does not list them: {some(unlisted, 3)}")
    return found
