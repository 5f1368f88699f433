"""The files of a user's folder, by kind. A file is known by its path from the root, with slashes."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.data.custom.names import SplitWords, normalised, normalised_words, says_image, says_mask
from segkit.data.custom.traits import Traits, traits_of
from segkit.io.files import visible_files
from segkit.io.images import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES, looks_like_image
from segkit.io.masks import ARRAY_SUFFIXES
from segkit.io.provenance import origin_of
from segkit.io.runs import Run

PICTURE_SUFFIXES = {*IMAGE_SUFFIXES, *ARRAY_SUFFIXES}
_KNOWN_SUFFIXES = {*PICTURE_SUFFIXES, *UNSUPPORTED_SUFFIXES, ".json", ".geojson", ".txt", ".xml", ".csv"}
_RESULT_FOLDERS = ("masks", "overlays", "colors", "ids", "confidence")
_UNLABELLED_FOLDER = re.compile(r"(^|/)unlabell?ed/", re.IGNORECASE)
_CORRECTIONS_FOLDER = re.compile(r"^corrections/", re.IGNORECASE)
_CLASS_LIST = re.compile(
    r"_?(class(es)?|labels?|categories)([ _-]?(names?|dict|map|list|colou?rs?|seg))*\.(txt|csv|tsv|names)|obj\.names"
)
_ABOUT_IMAGES = re.compile(rb"\.(png|jpe?g|tiff?|bmp)\b|encodedpixels|(\d+ ){7}", re.IGNORECASE)


class Folder:
    def __init__(self, root: Path, config: DataConfig, sets_aside: bool = True) -> None:
        """With `sets_aside`, unlabelled images and corrections take no part in the pairing."""
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Give the folder of your images and masks with --data.")
        self.root = root
        self.notes: list[str] = []
        self.unreadable: list[InputError] = []
        """Subfolders that cannot be listed, and broken links."""
        start = len(os.path.join(root, ""))  # noqa: PTH118
        self._paths = {path.as_posix()[start:]: path for path in visible_files(root, self.unreadable.append)}
        files = self._without_results(list(self._paths))
        self.corrections = _in_folder(_CORRECTIONS_FOLDER, files, config.masks) if sets_aside else []
        """The files that come back from an annotation tool."""
        self.unlabelled = self._unlabelled_among(files, config) if sets_aside else []
        """The files in folders of unlabelled images. These two are in none of the lists below."""
        aside = {*self.corrections, *self.unlabelled}
        files = [file for file in files if file not in aside]
        self.pictures = [file for file in files if self._is_picture(file)]
        """Images and masks."""
        self.photos = [file for file in self.pictures if not file.lower().endswith(ARRAY_SUFFIXES)]
        """The pictures that can be images."""
        folder_names = {name for folder in set(map(folder_of, files)) for name in folder.split("/")}
        self.splits = SplitWords(config, folder_names)
        pictures = set(self.pictures)
        self.class_lists = [file for file in files if file not in pictures and self._is_class_list(file)]
        self.others = [file for file in files if file not in pictures and file not in self.class_lists]
        self.traits = cache(self._read_traits)
        self.recent_pairings: dict[Hashable, Any] = {}
        """The cache of `patterns.pair`. It is kept here so that it is freed with the folder."""

    def path(self, file: str) -> Path:
        return self._paths.get(file) or self.root / file

    def split_of(self, file: str) -> str | None:
        """The split that the names of its folders give."""
        return self.splits.of(folder_of(file).split("/"))

    def with_suffix(self, suffix: str | tuple[str, ...]) -> list[str]:
        return [file for file in self.others if file.lower().endswith(suffix)]

    def unsupported_images(self) -> list[str]:
        return [file for file in self.others if file.lower().endswith(tuple(UNSUPPORTED_SUFFIXES))]

    def take_as_corrections(self, files: list[str]) -> None:
        self.corrections += files
        taken = set(files)
        for listed in (self.pictures, self.photos, self.others):
            listed[:] = [file for file in listed if file not in taken]

    def photos_among(self, files: list[str]) -> list[str]:
        """Where no pairing tells images from masks, the names of their folders must."""
        pictures = [file for file in files if self._is_picture(file) and not file.lower().endswith(ARRAY_SUFFIXES)]
        return [file for file in pictures if not says_mask(normalised_words(name_of(folder_of(file))))]

    def _unlabelled_among(self, files: list[str], config: DataConfig) -> list[str]:
        aside = _in_folder(_UNLABELLED_FOLDER, files, config.images)
        if config.unlabelled and self.root in config.unlabelled.parents:
            prefix = f"{config.unlabelled.relative_to(self.root).as_posix()}/"
            aside += [file for file in files if file.startswith(prefix)]
        return list(dict.fromkeys(aside))

    def _read_traits(self, file: str) -> Traits:
        return traits_of(self.path(file))

    def _is_picture(self, file: str) -> bool:
        suffix = os.path.splitext(file)[1]  # noqa: PTH122
        if suffix.lower() in PICTURE_SUFFIXES or suffix[1:].isalpha():
            return suffix.lower() in PICTURE_SUFFIXES
        return looks_like_image(self.path(file))  # it has no extension

    def _is_class_list(self, file: str) -> bool:
        """A labels.csv may also list the images, with their masks."""
        if not _CLASS_LIST.fullmatch(normalised(name_of(file))):
            return False
        with self.path(file).open("rb") as content:
            return not _ABOUT_IMAGES.search(content.read(4096))

    def _without_results(self, files: list[str]) -> list[str]:
        """Runs and predictions below the folder are no data, except predictions in its own masks/."""
        by_folder = defaultdict(list)
        for file in files:
            by_folder[folder_of(file)].append(file)
        metrics = f"/{Run(self.root).metrics.name}"
        results = [folder_of(file) for file in files if file.endswith(metrics)]
        for folder, contents in by_folder.items():
            may_be_output = name_of(folder) in _RESULT_FOLDERS and not _holds_the_labels(folder, by_folder)
            if may_be_output and all(origin_of(self.path(file)) for file in (contents[0], contents[-1])):
                results.append(folder)
        if results:
            self.notes.append(f"Left out, as segkit wrote them: {first_few([f'{folder}/' for folder in results], 3)}")
        prefixes = tuple(f"{folder}/" for folder in results)
        return [file for file in files if not file.startswith(prefixes)]


def _in_folder(folder: re.Pattern[str], files: list[str], key: str | None) -> list[str]:
    """None if `data.images` or `data.masks` names the folder: it then holds the dataset, whatever it is called."""
    is_named = any(folder.search(f"{pattern}/") for pattern in (key or "").split("|"))
    return [] if is_named else [file for file in files if folder.search(file)]


def _holds_the_labels(folder: str, folders: dict[str, list[str]]) -> bool:
    """A masks/ at the top, or beside a folder of images."""
    parent = folder_of(folder)
    siblings = (name_of(other) for other in folders if folder_of(other) == parent)
    return name_of(folder) == "masks" and (not parent or any(says_image(normalised_words(name)) for name in siblings))


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


def split_suffix(file: str) -> tuple[str, str]:
    """The path without its extension, and the extension. `scan.0012` has none."""
    stem, dot, suffix = file.rpartition(".")
    return (stem, dot + suffix) if f".{suffix.lower()}" in _KNOWN_SUFFIXES else (file, "")


def stem_of(file: str) -> str:
    return split_suffix(name_of(file))[0]
