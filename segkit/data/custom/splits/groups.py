"""Which images belong together, so that holding one out without the rest would flatter the score."""

import re
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder, folder_of, name_of
from segkit.data.custom.names import could_be_classes, plain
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
MOST_CLASS_FOLDERS = 12
FEWEST_FRAMES = 5
NEXT_FRAME = 0.5
"""Numbered images are a sequence if each is typically this much like the next."""
OUTLINE_SIDE = 6
"""The near-copy search first compares only this many of the lowest frequencies along each side."""


def roboflow_original(path: str) -> str | None:
    """The name of the photo that Roboflow made this file from."""
    original, mark, _ = name_of(path).partition(".rf.")
    return original if mark else None


def original_name(sample: Sample) -> str:
    name = _ROBOFLOW.sub("", plain(name_of(sample.id)))
    while (shorter := _COPY.sub("", name)) not in (name, ""):
        name = shorter
    return name


def copy_keys(samples: Sequence[Sample], images: Sequence[ImageFacts]) -> list[list[str]]:
    """For each sample, texts that it shares with its copies."""
    originals = list(map(original_name, samples))
    copied = {name for name, sample in zip(originals, samples, strict=True) if name != plain(name_of(sample.id))}
    return [
        [image.content, *[f"copy {name}"] * (name in copied)] for image, name in zip(images, originals, strict=True)
    ]


def scene_keys(samples: Sequence[Sample], images: Sequence[ImageFacts]) -> list[list[str]]:
    """For each sample, texts that it shares with the other frames of its video, or images of its case."""
    folders = sorted({folder_of(sample.id) for sample in samples})
    varied = [
        set(names) for names in zip(*(folder.split("/") for folder in folders), strict=False) if len(set(names)) > 1
    ]
    are_cases = len(folders) > MOST_CLASS_FOLDERS or (len(folders) > 2 and not all(map(could_be_classes, varied)))
    keys = []
    for sample in samples:
        frame = _FRAME.fullmatch(original_name(sample))
        own = [f"folder {folder_of(sample.id)}"] if are_cases else []
        keys.append([*own, f"video {folder_of(sample.id)}/{frame[1]}"] if frame else own)
    for name, members in _sequences(samples, images).items():
        for index in members:
            keys[index].append(f"sequence {name}")
    return keys


def _sequences(samples: Sequence[Sample], images: Sequence[ImageFacts]) -> dict[str, list[int]]:
    """Frames and slices whose names do not say what they are."""
    series = defaultdict(list)
    for index, sample in enumerate(samples):
        if numbered := _NUMBERED.fullmatch(name_of(sample.id)):
            series[f"{folder_of(sample.id)}/{numbered[1]}*{numbered[3]}"].append((int(numbered[2]), index))
    thumbnails = _standardised(np.array([image.thumbnail for image in images], np.float32))
    details = _details(thumbnails, thumbnails.mean(0))
    found = {}
    for name, numbers in series.items():
        members = [index for _, index in sorted(numbers)]
        if (
            len(members) >= FEWEST_FRAMES
            and np.median((details[members[1:]] * details[members[:-1]]).sum(1)) > NEXT_FRAME
        ):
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
        keys.append([f"group {plain(shortest['id'])}"])
    return keys


class Groups:
    """Images are linked by a shared key, or by looking alike when turned or mirrored in any of the eight ways.

    A group is found only when it is asked for. Few are, so the cost grows with the number of images and not its square.
    """

    def __init__(self, keys: Sequence[Sequence[str]], images: Sequence[ImageFacts], likeness: float) -> None:
        """`likeness` is the correlation, of what sets each thumbnail apart from the mean one, that makes a copy."""
        self.keys, self.likeness = keys, likeness
        self.holders = defaultdict(list)
        for index, own in enumerate(keys):
            for key in own:
                self.holders[key].append(index)
        self.thumbnails = _standardised(np.array([image.thumbnail for image in images], np.float32))
        self.mean = self.thumbnails.mean(0)
        self.details = _details(self.thumbnails, self.mean)
        self.outlines = self.details @ _LOW_FREQUENCIES
        self.remainders = _remainder(self.outlines)
        self.is_taken = np.zeros(len(keys), bool)
        self.is_oversized = np.zeros(len(keys), bool)

    def around(self, index: int, most: int) -> list[int]:
        """The group of this image. It is empty if it has been given before, or has over `most` images."""
        if self.is_taken[index]:
            return []
        members, pending = {index}, [index]
        while pending and len(members) <= most and not self.is_oversized[pending].any():
            keys = {key for own in pending for key in self.keys[own]}
            linked = {other for key in keys for other in self.holders[key]}
            for start in range(0, len(pending), 16):
                linked.update(self._near_copies(pending[start : start + 16]))
            pending = sorted(linked - members)
            members.update(pending)
        self.is_taken[list(members)] = True
        self.is_oversized[list(members)] = bool(pending)
        return [] if pending else sorted(members)

    def _near_copies(self, indices: list[int]) -> list[int]:
        views = _details(np.concatenate(_eight_ways(self.thumbnails[indices])), self.mean)
        outlines = views @ _LOW_FREQUENCIES
        # The high frequencies can add no more than the product of their lengths.
        bounds = (outlines @ self.outlines.T).max(0) + _remainder(outlines).max() * self.remainders
        candidates = np.flatnonzero(bounds >= self.likeness)
        return candidates[(views @ self.details[candidates].T).max(0) >= self.likeness].tolist()


def _details(thumbnails: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Unit vectors. All X-rays, or all photos of a retina, look alike, so what all share is taken away."""
    rows = (thumbnails - mean).reshape(len(thumbnails), -1)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-3)


def _standardised(thumbnails: np.ndarray) -> np.ndarray:
    """Brightness and contrast do not count."""
    centred = thumbnails - thumbnails.mean((1, 2), keepdims=True)
    return centred / np.maximum(centred.std((1, 2), keepdims=True), 1e-3)


def _eight_ways(thumbnails: np.ndarray) -> list[np.ndarray]:
    turns = [np.rot90(thumbnails, quarter, (-2, -1)) for quarter in range(4)]
    return [*turns, *(turn[..., ::-1] for turn in turns)]


def _remainder(outlines: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(1 - np.square(outlines).sum(1), 0))


_COSINES = cv2.dct(np.eye(THUMBNAIL_SIDE, dtype=np.float32), flags=cv2.DCT_ROWS)[:, :OUTLINE_SIDE]
_LOW_FREQUENCIES = np.kron(_COSINES, _COSINES)
