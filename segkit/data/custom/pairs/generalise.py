"""From one image and its mask to patterns: what the two paths share becomes a `{name}`, and the rest stays."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import count, product, takewhile
from typing import NamedTuple

from segkit.data.custom.folder import folder_of, split_suffix, stem_of
from segkit.data.custom.names import SplitWords, could_be_classes, normalised, normalised_word, split_name, words_in
from segkit.data.custom.pairs.patterns import escape

_FIELD = re.compile(r"\{\w+\}")


class Rule(NamedTuple):
    """Values for `data.images` and `data.masks`."""

    images: str
    masks: str


class _Difference(NamedTuple):
    """How several names differ: `a_cup.png` and `a_disc.png` are `a_`, then `cup` or `disc`, then `.png`."""

    prefix: str
    texts: list[str]
    """Empty if the names are all the same."""
    suffix: str


class Example:
    """An image and a mask that may belong together, and the rules that would pair them."""

    def __init__(self, image: str, mask: str, splits: SplitWords, has_batches: bool) -> None:
        """`has_batches` says that the masks lie in many numbered folders, whose numbers mean nothing."""
        self.files = image, mask
        self.splits = splits
        self.has_batches = has_batches
        self.shares_whole_name = True
        self.stems = self._stems()

    def is_possible(self) -> bool:
        """Files of two splits, or with two different numbers, do not belong together."""
        splits = {self.splits.of(folder_of(file).split("/")) for file in self.files} - {None}
        image, mask = (re.findall(r"\d+|[^\W\d_]+", _FIELD.sub("", normalised(stem))) for stem in self.stems)
        numbers_differ = any(map(str.isdigit, image)) and any(map(str.isdigit, mask))
        return len(splits) < 2 and not (numbers_differ and set(filter(str.isalpha, image)) <= set(mask))

    def rules(self, wildcards: tuple[bool, bool]) -> Iterator[Rule]:
        """From the widest to the narrowest. `wildcards` turns the image's, or the mask's, own words into `*`."""
        stems = [_with_wildcards(stem) if wild else stem for stem, wild in zip(self.stems, wildcards, strict=True)]
        image_suffix, mask_suffix = (split_suffix(file)[1] for file in self.files)
        differ_only_in_suffix = folder_of(self.files[0]) == folder_of(self.files[1]) and stems[0] == stems[1]
        endings = []
        if mask_suffix.lower() in (".json", ".geojson", ".txt"):
            endings.append((".*", mask_suffix))
        elif not differ_only_in_suffix:
            endings.append((".*", ".*"))
        endings.append((image_suffix or ".*", mask_suffix or ".*"))
        for has_split, ending in product((True, False), endings):
            paths = []
            for folders, stem, suffix in zip(self._folders(has_split), stems, ending, strict=True):
                name = self._split_in_stem(stem, folders) if has_split else stem
                paths.append("/".join([*folders, name]) + suffix)
            yield Rule(*paths)

    def _stems(self) -> tuple[str, str]:
        image, mask = map(stem_of, self.files)
        if around := _around(image, mask):
            return "{id}", around
        if around := _around(mask, image):
            return around, "{id}"
        self.shares_whole_name = False
        # Such as a shared number, or a folder for each image, in which the files have the same names every time.
        folders = [normalised(name) for name in folder_of(self.files[1]).split("/")]
        if normalised(image) in folders:
            return "{id}", escape(mask)
        return _by_shared_words(image, mask)

    def _folders(self, has_split: bool) -> list[list[str]]:
        """The folders of the image's path and of the mask's, with a `{name}` for each that they share."""
        image_folders, mask_folders = (folder_of(file).split("/") if "/" in file else [] for file in self.files)
        in_mask_path = set(map(normalised, mask_folders))
        shared = [name for name in image_folders if normalised(name) in in_mask_path and not self.splits.find(name)]
        fields = dict(zip(map(normalised, shared), _numbered("folder"), strict=False))
        if self.stems[0] == "{id}":
            fields[normalised(stem_of(self.files[0]))] = "{id}"
        if self.has_batches:
            fields |= {name: "*" for name in mask_folders if name.isdigit() and name not in fields}
        results = []
        for folders in (image_folders, mask_folders):
            result = [fields.get(normalised(name), escape(name)) for name in folders]
            splits = [(depth, found) for depth, name in enumerate(folders) if (found := self.splits.find(name))]
            if has_split and splits:
                depth, found = splits[-1]
                name = folders[depth]
                result[depth] = escape(name[: found.start()]) + "{split}" + escape(name[found.end() :])
            results.append(result)
        return results

    def _split_in_stem(self, stem: str, folders: list[str]) -> str:
        """As in `training/21_training.tif`."""
        found = self.splits.find(stem)
        if not found or not any("{split}" in name for name in folders):
            return stem
        is_its_split = split_name(found[0]) == self.splits.of(folder_of(self.files[0]).split("/"))
        return f"{stem[: found.start()]}*{stem[found.end() :]}" if is_its_split else stem


def _numbered(name: str) -> Iterator[str]:
    """`{name}`, `{name2}`, `{name3}` ..."""
    return (f"{{{name}{number if number > 1 else ''}}}" for number in count(1))


def _around(inner: str, outer: str) -> str | None:
    """`outer` with `{id}` for `inner`, if it holds that whole."""
    if normalised(inner) == normalised(outer):
        return "{id}"
    words = words_in(outer)
    inside_a_word = {at for word in words for at in range(word.start() + 1, word.end())}
    for found in re.finditer(re.escape(inner), outer, re.IGNORECASE):
        if inner and not inside_a_word & set(found.span()):
            return escape(outer[: found.start()]) + "{id}" + escape(outer[found.end() :])
    return None


def _by_shared_words(image: str, mask: str) -> tuple[str, str]:
    """Both names, with `{id}`, `{id2}` ... for the runs of words that they share."""
    words = words_in(image), words_in(mask)
    first, second = ([normalised_word(word[0]) for word in matches] for matches in words)
    blocks = SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks()[:-1]
    stems = []
    for side, text in enumerate((image, mask)):
        stem, done = "", 0
        for block, name in zip(blocks, _numbered("id"), strict=False):
            shared = words[side][block[side] : block[side] + block.size]
            stem += escape(text[done : shared[0].start()]) + name
            done = shared[-1].end()
        stems.append(stem + escape(text[done:]))
    return stems[0], stems[1]


def _with_wildcards(stem: str) -> str:
    """`{id}_a7f3` becomes `{id}_*`. The marks beside a name stay, to show where it ends."""
    pieces = re.split(r"(\{\w+\})", stem)
    pieces[::2] = [re.sub(r"[^\W_](.*[^\W_])?", "*", text) for text in pieces[::2]]
    return "".join(pieces)


def as_classes(patterns: Sequence[str]) -> tuple[str, list[str]] | None:
    """One pattern with `{class}` where these differ, and its texts. Any other difference becomes `*`."""
    paths = [pattern.split("/") for pattern in patterns]
    if len({len(path) for path in paths}) > 1:
        return None
    levels = [_difference(names) for names in zip(*paths, strict=True)]  # each folder, then the file's name
    texts = [text for level in levels if len(level.texts) > 1 for text in level.texts]
    if not texts or any(not text or re.search(r"[{}*]", text) for text in texts):
        return None
    file_name = levels[-1]
    if file_name.texts and file_name.prefix.endswith(".") and not file_name.suffix:  # only the extensions differ
        return None

    levels = [_without_object_numbers(level) for level in levels]
    varied = [level for level in levels if level.texts]
    chosen = next((level for level in varied if could_be_classes(level.texts)), varied[-1])
    class_field = "{class:" + ",".join(text.replace(",", "?") for text in chosen.texts) + "}"
    parts = []
    for level in levels:
        wildcard = "*" if level.texts else ""
        parts.append(level.prefix + (class_field if level is chosen else wildcard) + level.suffix)
    return "/".join(parts), chosen.texts


def _without_object_numbers(level: _Difference) -> _Difference:
    """scratch_0, scratch_1 and dent_0 are two classes."""
    numbered = [found for text in level.texts if (found := re.fullmatch(r"(?P<name>.+)(?P<mark>[_-])\d+", text))]
    names = sorted({found["name"] for found in numbered})
    if len(numbered) < len(level.texts) or len(names) < 2:
        return level
    return _Difference(level.prefix, names, f"{numbered[0]['mark']}*{level.suffix}")


def _difference(names: Sequence[str]) -> _Difference:
    """Words and numbers are not cut, and a word such as `class` stays with its number."""
    if len(set(names)) == 1:
        return _Difference(names[0], [], "")
    prefix = re.sub(r"[^\W\d_]+$|\d+$", "", _common_prefix(names))
    prefix = re.sub(r"(?i)(class|label|category)[ _-]?$", "", prefix)
    rests = [name[len(prefix) :] for name in names]
    common_suffix = _common_prefix([rest[::-1] for rest in rests])[::-1]
    suffix = re.sub(r"^[^\W\d_]+|^\d+", "", common_suffix)
    return _Difference(prefix, sorted({rest.removesuffix(suffix) for rest in rests}), suffix)


def _common_prefix(texts: Sequence[str]) -> str:
    columns = takewhile(lambda characters: len(set(characters)) == 1, zip(*texts, strict=False))
    return "".join(characters[0] for characters in columns)
