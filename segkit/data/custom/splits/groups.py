"""Groups of images that must stay in one split, or the validation score would gain from data leakage.

Images are linked by a shared key (a text that stands for one original, video or folder) or by being near duplicates.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder, folder_of, name_of
from segkit.data.custom.names import could_be_classes, normalised
from segkit.data.custom.pairs.patterns import Pattern
from segkit.data.facts import THUMBNAIL_SIDE, ImageFacts
from segkit.data.sample import Sample

# What Roboflow, augmentation scripts and file managers add to a copy's name.
_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+$")
_COPY = re.compile(
    r"[ _-](aug(ment(ed|ation))?|[hv]?flip(ped)?|rot(at(ed?|ion))?|mirror(ed)?|crop(ped)?|copy)([ _-]?\(?\d.*)?$"
    r"|^aug(mented)?[_-]?\d*[_-]"
)
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_FRAME = re.compile(r"(.*)(frame[ _-]?|[_.-](mp4|avi|mov|mkv)[_-]+t?)\d+.*")
MAX_CLASS_FOLDERS = 12
"""More folders than this are taken for cases, such as patients, and not for classes."""
MIN_FRAMES = 5
NEXT_FRAME_CORRELATION = 0.5
"""Numbered images are a sequence if the median correlation between one and the next is higher."""
LOW_FREQUENCIES = 6
"""The search for near duplicates first compares only this many DCT frequencies along each side."""
SEARCH_BATCH = 16

_COSINES = cv2.dct(np.eye(THUMBNAIL_SIDE, dtype=np.float32), flags=cv2.DCT_ROWS)[:, :LOW_FREQUENCIES]
_LOW_PASS = np.kron(_COSINES, _COSINES)
"""From a flattened thumbnail to the low frequencies of its 2-D discrete cosine transform."""


class Thumbnails:
    """The images' thumbnails as descriptors: unit vectors whose dot product is the correlation of two images."""

    def __init__(self, images: Sequence[ImageFacts]) -> None:
        self.pixels = _standardised(np.array([image.thumbnail for image in images], np.float32))
        self.mean = self.pixels.mean(0)
        self.descriptors = self._describe(self.pixels)
        self.low = self.descriptors @ _LOW_PASS
        self.high_norms = _high_frequency_norms(self.low)

    def near_duplicates(self, indices: list[int], min_correlation: float) -> list[int]:
        """The images that are like any of these, in any of their eight rotations and reflections."""
        queries = self._describe(np.concatenate(_rotations_and_reflections(self.pixels[indices])))
        low = queries @ _LOW_PASS
        # The high frequencies can add no more than the product of their norms (Cauchy-Schwarz).
        upper_bounds = (low @ self.low.T).max(0) + _high_frequency_norms(low).max() * self.high_norms
        candidates = np.flatnonzero(upper_bounds >= min_correlation)
        correlations = (queries @ self.descriptors[candidates].T).max(0)
        return candidates[correlations >= min_correlation].tolist()

    def _describe(self, pixels: np.ndarray) -> np.ndarray:
        """All X-rays, or all photos of a retina, look alike, so the mean thumbnail is taken away first."""
        rows = (pixels - self.mean).reshape(len(pixels), -1)
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-3)


def roboflow_original(path: str) -> str | None:
    """The name of the photo that Roboflow made this file from."""
    original, mark, _ = name_of(path).partition(".rf.")
    return original if mark else None


def original_name(sample: Sample) -> str:
    name = _ROBOFLOW.sub("", normalised(name_of(sample.file_id)))
    while (shorter := _COPY.sub("", name)) not in (name, ""):
        name = shorter
    return name


def copy_keys(samples: Sequence[Sample], images: Sequence[ImageFacts]) -> list[list[str]]:
    """For each sample, texts that it shares with its copies, and with the other pages or windows of its file."""
    originals = list(map(original_name, samples))
    copied = {
        name for name, sample in zip(originals, samples, strict=True) if name != normalised(name_of(sample.file_id))
    }
    keys = []
    for sample, image, name in zip(samples, images, originals, strict=True):
        own = [image.content, f"file {sample.image}"] if sample.is_part else [image.content]
        keys.append([*own, f"copy {name}"] if name in copied else own)
    return keys


def scene_keys(samples: Sequence[Sample], thumbnails: Thumbnails) -> list[list[str]]:
    """For each sample, texts that it shares with the other frames of its video, or images of its case."""
    by_folder = _are_cases(sorted({folder_of(sample.id) for sample in samples}))
    keys: list[list[str]] = [[] for _ in samples]
    for index, sample in enumerate(samples):
        if by_folder:
            keys[index].append(f"folder {folder_of(sample.id)}")
        if sample.header and sample.header.grid:  # such as one tile on several dates
            keys[index].append(f"ground {sample.header.grid}")
        if frame := _FRAME.fullmatch(original_name(sample)):
            keys[index].append(f"video {folder_of(sample.id)}/{frame[1]}")
    for name, members in _sequences(samples, thumbnails).items():
        for index in members:
            keys[index].append(f"sequence {name}")
    return keys


def _are_cases(folders: list[str]) -> bool:
    """Whether each folder holds one patient, site or the like, as opposed to one class."""
    if len(folders) > MAX_CLASS_FOLDERS:
        return True
    names_by_depth = map(set, zip(*(folder.split("/") for folder in folders), strict=False))
    return len(folders) > 2 and not all(could_be_classes(names) for names in names_by_depth if len(names) > 1)


def _sequences(samples: Sequence[Sample], thumbnails: Thumbnails) -> dict[str, list[int]]:
    """Frames and slices whose names do not say what they are."""
    series = defaultdict(list)
    for index, sample in enumerate(samples):
        if not sample.is_part and (numbered := _NUMBERED.fullmatch(name_of(sample.id))):
            prefix, number, suffix = numbered.groups()
            series[f"{folder_of(sample.id)}/{prefix}*{suffix}"].append((int(number), index))
    found = {}
    for name, numbers in series.items():
        if len(numbers) < MIN_FRAMES:
            continue
        members = [index for _, index in sorted(numbers)]
        descriptors = thumbnails.descriptors[members]
        correlations_with_next = (descriptors[1:] * descriptors[:-1]).sum(1)
        if np.median(correlations_with_next) > NEXT_FRAME_CORRELATION:
            found[name] = members
    return found


def given_keys(samples: Sequence[Sample], groups: str, folder: Folder) -> list[list[str]]:
    """By `data.groups`, which is matched with the end of each image's path. `{group}` takes as little as it can."""
    if "{group}" not in groups:
        raise InputError(
            f"data.groups={groups} lacks {{group}}. Write a pattern such as '{{group}}_*' or '{{group}}/*'."
        )
    pattern = Pattern(groups.replace("{id}", "*").replace("{group}", "{id}"), folder)
    keys = []
    for sample in samples:
        ending = "/".join(sample.image.parts[-1 - groups.count("/") :])
        fields = pattern.match(ending)
        if fields is None:
            raise InputError(f"data.groups={groups} does not fit {sample.image}. Give a pattern that fits every image.")
        *_, shortest = fields, *pattern.other_matches(ending, fields)
        keys.append([f"group {normalised(shortest['id'])}"])
    return keys


class Groups:
    """The connected components of the images, linked by shared keys and by near duplicates.

    A group is found only when it is asked for. Few are, so the cost grows with the number of images and not its square.
    """

    def __init__(self, keys: Sequence[Sequence[str]], thumbnails: Thumbnails, min_correlation: float) -> None:
        self.keys = keys
        self.thumbnails = thumbnails
        self.min_correlation = min_correlation
        self.images_by_key = defaultdict(list)
        for index, image_keys in enumerate(keys):
            for key in image_keys:
                self.images_by_key[key].append(index)
        self.is_visited = np.zeros(len(keys), bool)
        self.is_oversized = np.zeros(len(keys), bool)

    def around(self, index: int, max_size: int) -> list[int]:
        """This image's group, by breadth-first search. Empty if it has been given before, or is over `max_size`."""
        if self.is_visited[index]:
            return []
        members, frontier = {index}, [index]
        while frontier and len(members) <= max_size and not self.is_oversized[frontier].any():
            keys = {key for member in frontier for key in self.keys[member]}
            linked = {other for key in keys for other in self.images_by_key[key]}
            for start in range(0, len(frontier), SEARCH_BATCH):
                batch = frontier[start : start + SEARCH_BATCH]
                linked.update(self.thumbnails.near_duplicates(batch, self.min_correlation))
            frontier = sorted(linked - members)
            members.update(frontier)
        is_complete = not frontier
        self.is_visited[list(members)] = True
        self.is_oversized[list(members)] = not is_complete
        return sorted(members) if is_complete else []

    def all(self) -> list[list[int]]:
        """Each image is in one. A search may reach an earlier group, as likeness to a turned image is one-sided."""
        count = len(self.keys)
        group_of = np.arange(count)
        for index in range(count):
            if members := self.around(index, count):
                group_of[np.isin(group_of, group_of[members])] = index
        return [np.flatnonzero(group_of == name).tolist() for name in np.unique(group_of)]


def _standardised(thumbnails: np.ndarray) -> np.ndarray:
    """Brightness and contrast do not count."""
    centred = thumbnails - thumbnails.mean((1, 2), keepdims=True)
    return centred / np.maximum(centred.std((1, 2), keepdims=True), 1e-3)


def _rotations_and_reflections(thumbnails: np.ndarray) -> list[np.ndarray]:
    turns = [np.rot90(thumbnails, quarter, (-2, -1)) for quarter in range(4)]
    return [*turns, *(turn[..., ::-1] for turn in turns)]


def _high_frequency_norms(low: np.ndarray) -> np.ndarray:
    """What the low frequencies leave of each unit vector."""
    return np.sqrt(np.maximum(1 - np.square(low).sum(1), 0))
