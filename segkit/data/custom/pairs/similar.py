"""Finding the files whose paths are most like another's. Words are weighted by inverse document frequency."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from segkit.data.custom.folder import split_suffix
from segkit.data.custom.names import normalised

_WORD = re.compile(r"[^\W\d_]+|[1-9]\d*|0(?!\d)")


class PathIndex:
    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self.files_by_word: dict[str, list[int]] = defaultdict(list)
        for number, file in enumerate(files):
            for word in _words(file):
                self.files_by_word[word].append(number)
        counts = [len(numbers) for numbers in self.files_by_word.values()]
        weights = np.repeat([self._weight(word) for word in self.files_by_word], counts)
        self.totals = np.zeros(len(files))
        """For each file, the weight of all its words."""
        np.add.at(self.totals, list(chain.from_iterable(self.files_by_word.values())), weights)

    def most_like(self, file: str, count: int) -> list[str]:
        shared = np.zeros(len(self.files))
        for word in _words(file) & self.files_by_word.keys():
            shared[self.files_by_word[word]] += self._weight(word)
        # Words that the other path has in addition only break ties.
        ranked = np.argsort(0.01 * self.totals - shared, kind="stable")[: count + 1]
        return [self.files[number] for number in ranked if self.files[number] != file]

    def _weight(self, word: str) -> float:
        return math.log(1 + len(self.files) / len(self.files_by_word[word]))


def _words(file: str) -> set[str]:
    """With the numbers in their order as one more word, for `a_1_2` is not `a_2_1`."""
    folders, _, stem = normalised(split_suffix(file)[0]).rpartition("/")
    in_stem = _WORD.findall(stem)
    numbers = " ".join(filter(str.isdigit, in_stem))
    return {*in_stem, *_WORD.findall(folders), *folders.split("/"), stem, f"#{numbers}"}
