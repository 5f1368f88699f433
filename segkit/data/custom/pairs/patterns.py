"""Patterns such as `{split}/photos/{id}_*.tif`, and the pairs that two of them make.

`{name}` takes a part of one file's or folder's name, and `{name:a,b}` only those texts. An image and a mask belong
together if the names that both patterns have took the same text. `*` takes any text without a slash, `?` one
character, and the ending `.*` any extension.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from segkit.core.errors import InputError
from segkit.data.custom.folder import Folder, split_suffix
from segkit.data.custom.names import normalised, split_name

Fields = dict[str, str]

SEPARATOR = "|"
MAX_WILDCARDS_IN_A_NAME = 6
"""Each multiplies the ways to match."""
CACHED_PAIRINGS = 16

_PART = re.compile(r"\{(?P<name>[A-Za-z]\w*)(?::(?P<options>[^{}]*))?\}|(?P<wildcard>\*+|\?)|[^{*?]+|\{")
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")


def is_pattern(text: str | None) -> bool:
    """As opposed to the name of a folder."""
    return bool(text and (re.search(r"[{*|]", text) or split_suffix(text)[1]))


def escape(text: str) -> str:
    """A name as a pattern. There is no escape character, so `?` stands for each character that has a meaning."""
    return re.sub(r"[{}*|\\]", "?", text)


class Pattern:
    def __init__(self, text: str, folder: Folder) -> None:
        self.text = text
        self._splits = folder.splits.regex
        body = unicodedata.normalize("NFC", text.strip().replace("\\", "/").removeprefix(f"{folder.root}/"))
        self._takes_any_extension = not split_suffix(body)[1]
        self._body = body.removeprefix("./").removesuffix(".*")
        if any(len(re.findall(r"\{\w+\}|\*+", name)) > MAX_WILDCARDS_IN_A_NAME for name in body.split("/")):
            raise InputError(f"The pattern {text} has over {MAX_WILDCARDS_IN_A_NAME} wildcards in one name. Use fewer.")
        self.names = {part["name"] for part in _PART.finditer(self._body)} - {None}
        self.fixed_length = len(re.sub(r"\{\w+\}|\*", "", self._body))
        self._regexes: dict[int | None, re.Pattern[str]] = {}

    def match(self, file: str, id_length: int | None = None) -> Fields | None:
        if id_length not in self._regexes:
            self._regexes[id_length] = self._compile(id_length)
        text = split_suffix(file)[0] if self._takes_any_extension else file
        found = self._regexes[id_length].fullmatch(unicodedata.normalize("NFC", text))
        return found and found.groupdict()

    def select(self, files: Iterable[str]) -> dict[str, Fields]:
        return {file: fields for file in files if (fields := self.match(file)) is not None}

    def other_matches(self, file: str, first: Fields) -> Iterator[Fields]:
        """`{id}_{class}` can cut `a_1_left_eye` in three places. The first match has the longest id."""
        for length in range(len(first.get("id", "")) - 1, 0, -1):
            if fields := self.match(file, length):
                yield fields

    def fill(self, fields: Fields, extension: str) -> str:
        """The file that it would match, for a message."""
        path = _PART.sub(lambda part: fields.get(part["name"], part[0]), self._body)
        return path + extension if self._takes_any_extension else path

    def _compile(self, id_length: int | None) -> re.Pattern[str]:
        seen, pieces = set(), []
        for part in _PART.finditer(self._body):
            name = part["name"]
            if not name:
                pieces.append(_as_regex(part[0]))
            elif name in seen:
                pieces.append(f"(?P={name})")
            elif part["options"]:
                pieces.append(f"(?P<{name}>{'|'.join(map(_as_regex, part['options'].split(',')))})")
            else:
                repeat = f"{{{id_length}}}" if name == "id" and id_length else "+"
                pieces.append(f"(?P<{name}>{self._splits if name == 'split' else '[^/]' + repeat})")
            seen.add(name)
        return re.compile("".join(pieces), re.IGNORECASE)


def _as_regex(text: str) -> str:
    return re.sub(r"(\\\*)+", "[^/]*", re.escape(text)).replace(r"\?", "[^/]")


@dataclass
class Pairing:
    images: dict[str, Fields] = field(default_factory=dict)
    """All that match, with or without a mask."""
    masks: dict[str, list[tuple[str, Fields]]] = field(default_factory=lambda: defaultdict(list))
    """By image."""
    orphans: dict[str, Fields] = field(default_factory=dict)
    """Masks with no image."""
    ambiguous: list[tuple[str, str, str]] = field(default_factory=list)
    """A mask, and two images that it fits."""

    def pairs(self) -> list[tuple[str, str]]:
        return [(image, mask) for image, masks in self.masks.items() for mask, _ in masks]


def pair(folder: Folder, images: Pattern, masks: Pattern, label_files: Sequence[str]) -> Pairing:
    """The result is cached, so do not change it: the listing asks again for what the search has just paired."""
    key = images.text, masks.text, tuple(label_files)
    recent = folder.recent_pairings
    pairing = recent.pop(key, None) or _pair(folder, images, masks, label_files)
    recent[key] = pairing  # the most recently used comes last
    if len(recent) > CACHED_PAIRINGS:
        del recent[next(iter(recent))]
    return pairing


def _pair(folder: Folder, images: Pattern, masks: Pattern, label_files: Sequence[str]) -> Pairing:
    shared = sorted(images.names & masks.names)

    def key_of(fields: Fields) -> str:
        return "/".join([split_name(fields[name]) if name == "split" else normalised(fields[name]) for name in shared])

    result = Pairing(images.select(folder.photos))
    candidates = masks.select(label_files)
    if masks.fixed_length <= images.fixed_length:  # a file that fits both goes to the pattern that says more
        candidates = {file: fields for file, fields in candidates.items() if file not in result.images}
    index = _ImageIndex({file: key_of(fields) for file, fields in result.images.items()})
    for file, fields in candidates.items():
        its_images = index.find(key_of(fields), file)
        others = masks.other_matches(file, fields) if not its_images else ()
        for other in others:
            if its_images := index.find(key_of(other), file):
                fields = other
                break
        if len(its_images) > 1:
            result.ambiguous.append((file, its_images[0], its_images[1]))
        elif its_images:
            result.masks[its_images[0]].append((file, result.images.get(its_images[0], {}) | fields))
        elif file not in result.images or folder.traits(file).is_mask:
            result.orphans[file] = fields
    for file in [*(mask for _, mask in result.pairs()), *result.orphans]:
        result.images.pop(file, None)
    result.masks = {image: found for image, found in result.masks.items() if image in result.images}
    return result


class _ImageIndex:
    """Images by their key or, failing that, by their key without leading zeros."""

    def __init__(self, keys: dict[str, str]) -> None:
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._loose: dict[str, list[str]] = defaultdict(list)
        for file, key in keys.items():
            self._exact[key].append(file)

    def find(self, key: str, mask: str) -> list[str]:
        if key not in self._exact and not self._loose:
            for exact, files in self._exact.items():
                self._loose[_LEADING_ZEROS.sub("", exact)] += files
        files = self._exact.get(key) or self._loose.get(_LEADING_ZEROS.sub("", key), [])
        return [file for file in files if file != mask]
