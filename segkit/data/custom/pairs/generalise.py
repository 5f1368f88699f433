"""From one image and its mask to patterns: what the two paths share becomes a `{name}`, and the rest stays."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import count, product, takewhile
from typing import NamedTuple

from segkit.data.custom.folder import folder_of, split_suffix, stem_of
from segkit.data.custom.names import SplitWords, could_be_classes, plain, plain_word, split_name, words_in
from segkit.data.custom.pairs.patterns import escape

_FIELD = re.compile(r"\{\w+\}")


class Rule(NamedTuple):
    images: str
    masks: str


class Example:
    def __init__(self, image: str, mask: str, splits: SplitWords, has_batches: bool) -> None:
        """`has_batches` says that the masks lie in many numbered folders, whose numbers mean nothing."""
        self.files, self.splits, self.has_batches = (image, mask), splits, has_batches
        self.shares_whole_name = True
        self.stems = self._stems()

    def is_possible(self) -> bool:
        """Files of two splits, or with two different numbers, do not belong together."""
        splits = {self.splits.of(folder_of(file).split("/")) for file in self.files} - {None}
        image, mask = (re.findall(r"\d+|[^\W\d_]+", _FIELD.sub("", plain(stem))) for stem in self.stems)
        numbers_differ = any(map(str.isdigit, image)) and any(map(str.isdigit, mask))
        return len(splits) < 2 and not (numbers_differ and set(filter(str.isalpha, image)) <= set(mask))

    def rules(self, wildcards: tuple[bool, bool]) -> Iterator[Rule]:
        """From the widest to the narrowest. `wildcards` turns the image's, or the mask's, own words into `*`."""
        stems = [_with_wildcards(stem) if wild else stem for stem, wild in zip(self.stems, wildcards, strict=True)]
        suffixes = [split_suffix(file)[1] for file in self.files]
        is_told_by_suffix = folder_of(self.files[0]) == folder_of(self.files[1]) and stems[0] == stems[1]
        any_mask = ".*" if suffixes[1].lower() not in (".json", ".txt") else suffixes[1]
        endings = [(".*", any_mask)] if not is_told_by_suffix or any_mask != ".*" else []
        endings.append((suffixes[0] or ".*", suffixes[1] or ".*"))
        for has_split, ending in product((True, False), endings):
            paths = []
            for folders, stem, suffix in zip(self._folders(has_split), stems, ending, strict=True):
                paths.append("/".join([*folders, self._split_in_stem(stem, folders) if has_split else stem]) + suffix)
            yield Rule(*paths)

    def _stems(self) -> tuple[str, str]:
        image, mask = map(stem_of, self.files)
        if around := _around(image, mask):
            return "{id}", around
        if around := _around(mask, image):
            return around, "{id}"
        self.shares_whole_name = False
        # Such as a shared number, or a folder for each image, in which the files have the same names every time.
        folders = [plain(name) for name in folder_of(self.files[1]).split("/")]
        if plain(image) in folders:
            return "{id}", escape(mask)
        return _by_shared_words(image, mask)

    def _folders(self, has_split: bool) -> list[list[str]]:
        own = [folder_of(file).split("/") if "/" in file else [] for file in self.files]
        shared = {plain(name) for name in own[0]} & {plain(name) for name in own[1]}
        names = _numbered("folder")
        fields = {plain(name): next(names) for name in own[0] if plain(name) in shared and not self.splits.find(name)}
        if self.stems[0] == "{id}":
            fields[plain(stem_of(self.files[0]))] = "{id}"
        if self.has_batches:
            fields |= {name: "*" for name in own[1] if name.isdigit() and name not in fields}
        results = []
        for folders in own:
            result = [fields.get(plain(name), escape(name)) for name in folders]
            splits = [(at, found) for at, name in enumerate(folders) if (found := self.splits.find(name))]
            if has_split and splits:
                at, found = splits[-1]
                result[at] = escape(folders[at][: found.start()]) + "{split}" + escape(folders[at][found.end() :])
            results.append(result)
        return results

    def _split_in_stem(self, stem: str, folders: list[str]) -> str:
        """As in `training/21_training.tif`."""
        found = self.splits.find(stem)
        if not found or not any("{split}" in name for name in folders):
            return stem
        is_own = split_name(found[0]) == self.splits.of(folder_of(self.files[0]).split("/"))
        return f"{stem[: found.start()]}*{stem[found.end() :]}" if is_own else stem


def _numbered(name: str) -> Iterator[str]:
    return (f"{{{name}{number if number > 1 else ''}}}" for number in count(1))


def _around(inner: str, outer: str) -> str | None:
    """`outer` with `{id}` for `inner`, if it holds that whole."""
    if plain(inner) == plain(outer):
        return "{id}"
    words = words_in(outer)
    inside_a_word = {at for word in words for at in range(word.start() + 1, word.end())}
    for found in re.finditer(re.escape(inner), outer, re.IGNORECASE):
        if inner and not inside_a_word & set(found.span()):
            return escape(outer[: found.start()]) + "{id}" + escape(outer[found.end() :])
    return None


def _by_shared_words(image: str, mask: str) -> tuple[str, str]:
    words = words_in(image), words_in(mask)
    first, second = ([plain_word(word[0]) for word in own] for own in words)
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
    rows = [pattern.split("/") for pattern in patterns]
    if len({len(row) for row in rows}) > 1:
        return None
    slots = [_difference(names) for names in zip(*rows, strict=True)]
    varied = [slot for slot in slots if len(slot[1]) > 1]
    if not varied or any(not text or re.search(r"[{}*]", text) for _, texts, _ in varied for text in texts):
        return None
    if slots[-1][1] and slots[-1][0].endswith(".") and not slots[-1][2]:  # only the extensions differ
        return None
    for at, (start, texts, end) in enumerate(slots):  # scratch_0, scratch_1 and dent_0 are two classes
        numbered = [found for text in texts if (found := re.fullmatch(r"(.+)([_-])\d+", text))]
        if texts and len(numbered) == len(texts) and len({found[1] for found in numbered}) > 1:
            slots[at] = start, sorted({found[1] for found in numbered}), f"{numbered[0][2]}*{end}"
    varied = [slot for slot in slots if slot[1]]
    chosen = next((slot for slot in varied if could_be_classes(slot[1])), varied[-1])
    options = "{class:" + ",".join(text.replace(",", "?") for text in chosen[1]) + "}"
    middles = [options if slot is chosen else "*" if slot in varied else "" for slot in slots]
    return "/".join(start + middle + end for (start, _, end), middle in zip(slots, middles, strict=True)), chosen[1]


def _shared_start(texts: Sequence[str]) -> str:
    columns = takewhile(lambda characters: len(set(characters)) == 1, zip(*texts, strict=False))
    return "".join(characters[0] for characters in columns)


def _difference(names: Sequence[str]) -> tuple[str, list[str], str]:
    """The shared start, the texts that differ, and the shared end. Words are not cut."""
    if len(set(names)) == 1:
        return names[0], [], ""
    start = re.sub(r"[^\W\d_]+$|\d+$", "", _shared_start(names))
    start = re.sub(r"(?i)(class|label|category)[ _-]?$", "", start)
    end = re.sub(r"^[^\W\d_]+|^\d+", "", _shared_start([name[len(start) :][::-1] for name in names])[::-1])
    return start, sorted({name[len(start) : len(name) - len(end)] for name in names}), end
