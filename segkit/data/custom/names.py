"""What the words in a path say: the split of a file, and what it may be for."""

import re
import unicodedata
from collections.abc import Iterable

from segkit.config import DataConfig

_SPLITS = {"training": "train", "train": "train", "validation": "val", "valid": "val", "val": "val"}
_SPLITS |= {"testing": "test", "test": "test"}
_NNUNET_SPLITS = {"tr": "train", "ts": "test"}  # only in imagesTr, labelsTs and the like

_WORD = re.compile(r"\d+|[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_ALPHANUMERIC = re.compile(r"[^\W_]+")
_WORDS_IN_A_HASH = 5

_IMAGE_WORD = re.compile(r"(jpeg|train|val|test)?(images?|imgs?)|photos?|pictures?|frames?|rgb")
_MASK_WORD = re.compile(
    r"(train|val|test)?(masks?|labels?|annots?|annotations?)|anno?|labell?ed|gt|(ground)?truths?|seg|segmentations?"
    r"|segmentationclass(png)?"
)
_DERIVED_WORD = re.compile(
    r"segmentation ?object|visuali[sz]ations?|\b(vi[sz]|overlays?|previews?|thumbnails?|thumbs|instances?|depths?"
    r"|results?|edges?|preds?|predict(ed|ions?)?)\b"
)


def normalised(name: str) -> str:
    """For comparing names: macOS and Windows compose accents differently, and both ignore case."""
    return unicodedata.normalize("NFC", name).casefold()


def words_in(text: str) -> list[re.Match[str]]:
    """Runs of letters or of digits, cut where the case changes. A hash stays whole."""
    words = []
    for run in _ALPHANUMERIC.finditer(text):
        parts = list(_WORD.finditer(text, *run.span()))
        numbers = sum(part[0].isdigit() for part in parts)
        is_hash = numbers >= 3 and len(parts) >= _WORDS_IN_A_HASH and len(run[0]) > 15
        words += [run] if is_hash else parts
    return words


def normalised_word(word: str) -> str:
    """In lower case or, for a number, without leading zeros."""
    if word.isdigit():
        return word.lstrip("0") or "0"
    return word.casefold()


def normalised_words(text: str) -> list[str]:
    return [normalised_word(word[0]) for word in words_in(text)]


def says_image(words: Iterable[str]) -> bool:
    return any(map(_IMAGE_WORD.fullmatch, words))


def says_mask(words: Iterable[str]) -> bool:
    return any(map(_MASK_WORD.fullmatch, words))


def says_empty(words: Iterable[str]) -> bool:
    """As in a folder of the images that have no defect."""
    return not {"good", "normal", "ok", "negative", "negatives", "healthy", "empty", "backgrounds"}.isdisjoint(words)


def says_derived(words: Iterable[str]) -> bool:
    """Such as overlays or predictions: pictures that belong to an image, and are neither it nor its labels."""
    return bool(_DERIVED_WORD.search(" ".join(words)))


def could_be_classes(names: Iterable[str]) -> bool:
    """`dent` and `stain` could. `patient01` and `patient02`, or `a` and `b`, could not."""
    names = set(names)
    stems = {" ".join(word for word in normalised_words(name) if len(word) > 1 and word.isalpha()) for name in names}
    if len(names) > 1 and all(re.fullmatch(r"(?i)(class|label|category)[ _-]?\d+", name) for name in names):
        return True
    return 1 < len(names) == len(stems - {""}) and not any(re.search(r"\d{3}", name) for name in names)


def split_name(name: str) -> str:
    return (_SPLITS | _NNUNET_SPLITS).get(normalised(name), normalised(name))


class SplitWords:
    """The usual names of splits, and those that data.train_split and data.val_split add."""

    def __init__(self, config: DataConfig, folder_names: Iterable[str]) -> None:
        configured = sorted(
            {normalised(config.train_split), normalised(config.val_split)} - _SPLITS.keys(), key=len, reverse=True
        )
        usual = "|".join(_SPLITS)
        self.regex = "|".join([*map(re.escape, configured), usual, *_NNUNET_SPLITS])
        whole_names = [rf"^{re.escape(name)}$" for name in configured]
        in_a_name = rf"(?<![a-z])(?:{usual})(?=$|[^a-z]|[a-c]$|annot|im(?:a?g)|mask|label|data|set)"
        nnunet = r"(?:(?<=^images)|(?<=^labels))t[rs]$"
        # `valley` is no split, but `valcrop` beside `traincrop` is.
        names = set(map(normalised, folder_names))
        without_separator = [
            rf"(?<=^{re.escape(start)})(?:{usual})(?={re.escape(end)}$)"
            for start, word, end in sorted(name.partition("train") for name in names)
            if word and names & {f"{start}{other}{end}" for other in ("val", "valid", "test")}
        ]
        self._in_name = re.compile("|".join([*whole_names, in_a_name, nnunet, *without_separator]), re.IGNORECASE)

    def find(self, name: str) -> re.Match[str] | None:
        """In the name of one folder or file."""
        return self._in_name.search(name)

    def of(self, names: Iterable[str]) -> str | None:
        """The split that the last such name gives."""
        found = [match[0] for name in names if (match := self.find(name))]
        return split_name(found[-1]) if found else None
