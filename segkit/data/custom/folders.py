"""What the names of a user's folders say: which split a file is in, and whether it is an image or a mask."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from segkit.config import DataConfig
from segkit.data.sample import Sample
from segkit.errors import InputError

_SPLITS = {"training": "train", "train": "train", "validation": "val", "valid": "val", "val": "val"}
_SPLITS |= {"testing": "test", "test": "test"}
_FILLER = r"\d{4}|[ _-]?(?:dataset|data|set)"
_SPLIT = re.compile(
    rf"(?:^|(?<=[ _.-]))({'|'.join(_SPLITS)})(?:{_FILLER})?(?=$|[ _.-]|annot|images|masks|labels)",
)
_ROLES = {
    "image": re.compile(r"(jpeg)?images?|imgs?|img_dir|photos?|pictures?|frames?|rgb"),
    "mask": re.compile(r"masks?|labels?|annotations?|annots?|ann|ann_dir|gt|ground[ _]?truth|segmentationclass(png)?"),
    "other": re.compile(r"segmentation(object|class).+|segmentationobject|visuali[sz]ations?"),
}


class Place(NamedTuple):
    split: str | None
    role: str | None
    rest: tuple[str, ...]
    """The folders that name neither."""


@dataclass
class Found:
    """What a layout found."""

    description: str
    splits: dict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    drawn_names: tuple[str, ...] = ()
    """For annotations that name their classes: the name of each raw value, with the background first."""
    class_lists: list[Path] = field(default_factory=list)

    def add(self, split: str | None, sample: Sample) -> None:
        self.splits[split or ""].append(sample)


def plain(name: str) -> str:
    """For comparing names: macOS and Windows compose accents differently, and both ignore case."""
    return unicodedata.normalize("NFC", name).casefold()


def split_name(name: str) -> str:
    return _SPLITS.get(plain(name), plain(name))


def split_in(name: str) -> str | None:
    match = _SPLIT.search(plain(name))
    return match and _SPLITS[match[1]]


def place_of(path: Path, root: Path, config: DataConfig) -> Place:
    return _place_of_folder(path.parent, root, config)


@lru_cache(1024)
def _place_of_folder(folder: Path, root: Path, config: DataConfig) -> Place:
    split, role, rest = Place(None, None, ())
    for name in folder.relative_to(root).parts:
        own = _read_name(plain(name), config)
        split, rest = own.split or split, (*rest, *own.rest)
        role = role if role in ("mask", "other") and own.role == "image" else own.role or role
    return Place(split, role, rest)


def _read_name(name: str, config: DataConfig) -> Place:
    if split_name(name) in map(split_name, (config.train_split, config.val_split)):
        return Place(split_name(name), None, ())
    left = _SPLIT.sub("", name).strip(" _.-")
    chosen = {"image": config.images, "mask": config.masks}
    for role, wanted in chosen.items():
        if wanted and plain(Path(wanted).name) in (name, left):
            return Place(split_in(name), role, ())
    for role, words in _ROLES.items():
        if words.fullmatch(left):
            return Place(split_in(name), "other" if chosen.get(role) else role, ())
    return Place(split_in(name), None, (left,) if left else ())


def index_by_name(paths: list[Path], key: str) -> dict[str, Path]:
    """Files by their plain stem. `key` is the setting that would choose between two of one name."""
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(plain(path.stem), path)) != path:
            remedy = "Rename or remove one." if other.parent == path.parent else f"Name the folder to use with {key}."
            raise InputError(f"{other} and {path} have the same name, and only one can be used. {remedy}")
    return found


def sample_id(image: Path, root: Path) -> str:
    return image.relative_to(root).with_suffix("").as_posix()
