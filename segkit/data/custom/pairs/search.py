"""Finding the rules that pair a folder's files.

Take a file that looks like labels, and the photo whose path is most like its own. Turn the two paths into patterns,
and keep them if they pair other files too, and those look right. Go on with the files that are left.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from segkit.data.custom.folder import Folder, folder_of, name_of, split_suffix
from segkit.data.custom.looks import spread
from segkit.data.custom.names import plain_words, says_image, says_mask
from segkit.data.custom.pairs.generalise import Example, Rule
from segkit.data.custom.pairs.patterns import Pairing, Pattern, escape, pair
from segkit.data.custom.pairs.similar import PathIndex
from segkit.data.sample import has_same_shape

PARTNERS = 48
PHOTOS_TRIED = 4
PAIRS_LOOKED_AT = 5
FAILURES_IN_A_FOLDER = 4
MOST_FAILURES = 100
MOST_RARE_KINDS = 32
MOST_NUMBERED_KINDS = 12
MOST_RULES = 400

# Whether the image's own words, and the mask's, become `*`.
_NO_WILDCARDS = (False, False)
_WILDCARDS = ((False, True), (True, False), (True, True))


class Found(NamedTuple):
    rule: Rule
    pairing: Pairing
    is_first_choice: bool
    """No other photo's path was closer to the mask's."""


def own_words(image: str, mask: str) -> tuple[list[str], list[str]]:
    """The words of each path that the other lacks."""
    first, second = (plain_words(split_suffix(file)[0]) for file in (image, mask))
    return [word for word in first if word not in second], [word for word in second if word not in first]


@dataclass(frozen=True)
class Judge:
    """Says what could be an image and its labels: by content, and where that says little, by name."""

    folder: Folder
    knows_images: bool
    """The user named them."""
    knows_labels: bool
    """The user named them, or they are annotations."""
    takes_flat_images: bool = False
    """Drawings and scans can look like masks. This is the second try."""

    def may_be_labels(self, file: str) -> bool:
        return self.knows_labels or says_mask(plain_words(file)) or self.folder.look(file).is_mask

    def accepts(self, image: str, mask: str) -> bool:
        image_words, mask_words = own_words(image, mask)
        is_named_image = self.knows_images or (says_image(image_words) and not says_mask(image_words))
        is_named_mask = self.knows_labels or (says_mask(mask_words) and not says_mask(image_words))
        if is_named_mask:
            return is_named_image or self.takes_flat_images or not self.folder.look(image).is_mask
        photo, labels = self.folder.look(image), self.folder.look(mask)
        if not labels.is_mask or (photo.size and not has_same_shape(sorted(photo.size), sorted(labels.size))):
            return False
        if self.takes_flat_images:
            return is_named_image or (photo.flatness < labels.flatness and not says_mask(image_words))
        return not photo.is_mask and not (says_mask(image_words) and says_image(mask_words))


def find_rules(judge: Judge, images: Sequence[str], labels: Sequence[str]) -> list[Found]:
    search = _Search(judge, images, labels)
    for files in _by_folder(labels):
        search.go_through(files)
    return _without_mismatches(search.found)


class _Search:
    def __init__(self, judge: Judge, images: Sequence[str], labels: Sequence[str]) -> None:
        self.judge, self.folder, self.labels = judge, judge.folder, labels
        self.index = PathIndex(images)
        self.has_batches = sum(name_of(own).isdigit() for own in set(map(folder_of, labels))) > MOST_NUMBERED_KINDS
        self.found: list[Found] = []
        self.masks: set[str] = set()
        self.paired_images: set[str] = set()
        self.images: set[str] = set()
        self.failures = 0
        self._pair = lru_cache(16)(self._pair_anew)

    def go_through(self, files: list[str]) -> None:
        if self.failures >= MOST_FAILURES:
            return
        failures = 0
        for file in self._likeliest_first(files):
            if failures >= FAILURES_IN_A_FOLDER or len(self.found) >= MOST_RULES:
                break
            if self._is_left(file) and not (self.judge.may_be_labels(file) and self._learn_from(file)):
                failures += 1
        self.failures += failures

    def _is_left(self, file: str) -> bool:
        return file not in self.masks and file not in self.paired_images

    def _likeliest_first(self, files: list[str]) -> Iterator[str]:
        """Masks compress well. Most folders are settled by any of their files, with no need to measure the rest."""
        yield files[len(files) // 2]
        yield from sorted(filter(self._is_left, files), key=self._bytes_in)

    def _bytes_in(self, file: str) -> int:
        with suppress(OSError):
            return os.stat(self.folder.path(file)).st_size  # noqa: PTH116
        return 0

    def _learn_from(self, mask: str) -> bool:
        """`4_1st.png` may go with `4.png` or with `1.png`, so each such rule is tried, and the widest is taken."""
        examples = list(islice(self._examples_for(mask), PHOTOS_TRIED))
        rivals = [example for example in examples if example.shares_whole_name and example.stems != examples[0].stems]
        found = [rule for example in [*examples[:1], *rivals] if (rule := self._rule_from(example, _NO_WILDCARDS))]
        best = max(found, key=lambda own: len(own[1].masks), default=None)
        # Wildcards are for words that are in no other pair, unless that is a rare kind of mask beside the usual ones.
        is_rare_kind = best and examples[0].files[0] in self.paired_images and len(self.found) < MOST_RARE_KINDS
        if not best or (len(best[1].masks) == 1 and not is_rare_kind):
            wider = (self._rule_from(example, own) for own in (_NO_WILDCARDS, *_WILDCARDS) for example in examples)
            best = next((own for own in wider if own and len(own[1].masks) > 1), best)
        if not best:
            return False
        self._keep(*best, is_first_choice=True)
        # Other pictures of the same scenes could be the images too.
        for example in examples:
            # A shared number is too little where the first photo shares the whole name.
            is_as_close = example.shares_whole_name or not examples[0].shares_whole_name
            is_unclaimed = example.files[0] not in self.images
            if is_as_close and is_unclaimed and (other := self._rule_from(example, _NO_WILDCARDS)):
                self._keep(*other, is_first_choice=False)
        return True

    def _examples_for(self, mask: str) -> Iterator[Example]:
        for image in self.index.most_like(mask, PARTNERS):
            example = Example(image, mask, self.folder.splits, self.has_batches)
            if image not in self.masks and example.is_possible() and self.judge.accepts(image, mask):
                yield example

    def _keep(self, rule: Rule, pairing: Pairing, is_first_choice: bool) -> None:
        self.found.append(Found(rule, pairing, is_first_choice))
        self.masks.update(file for _, file in pairing.pairs())
        self.paired_images.update(pairing.masks)
        self.images.update(pairing.images)

    def _rule_from(self, example: Example, wildcards: tuple[bool, bool]) -> tuple[Rule, Pairing] | None:
        """The widest that is not ambiguous, if its pairs look right. A single pair must share a whole name."""
        is_by_whole_name = example.shares_whole_name and not any(wildcards)
        for rule in dict.fromkeys(example.rules(wildcards)):
            pairing = self._pair(rule)
            if not _is_ambiguous(pairing) and example.files in pairing.pairs():
                has_support = len(pairing.masks) > 1 or is_by_whole_name or len(self.folder.pictures) <= 2
                is_right = has_support and self._looks_right(pairing, is_by_whole_name)
                return self._narrowed(rule, pairing) if is_right else None
        return None

    def _pair_anew(self, rule: Rule) -> Pairing:
        return pair(self.folder, Pattern(rule.images, self.folder), Pattern(rule.masks, self.folder), self.labels)

    def _looks_right(self, pairing: Pairing, is_by_whole_name: bool) -> bool:
        pairs = pairing.pairs()
        is_thorough = 2 * len(pairs) >= min(len(pairing.images), len(pairs) + len(pairing.orphans))
        verdicts = [self.judge.accepts(*files) for files in spread(pairs, PAIRS_LOOKED_AT)]
        return (is_by_whole_name or is_thorough) and 2 * sum(verdicts) >= len(verdicts)

    def _narrowed(self, rule: Rule, pairing: Pairing) -> tuple[Rule, Pairing]:
        """With the name of each folder that is always the same."""
        narrow = rule
        for name in sorted(Pattern(rule.images, self.folder).names):
            field = f"{{{name}}}"
            is_on_top = rule.images.partition(field)[0] == rule.masks.partition(field)[0]
            texts = {pairing.images[image][name] for image in (pairing.masks if is_on_top else pairing.images)}
            if name.startswith("folder") and len(texts) == 1:
                narrow = Rule(*(pattern.replace(field, escape(min(texts))) for pattern in narrow))
        left = sorted(set(re.findall(r"\{folder\d*\}", narrow.images)))
        if len(left) == 1:
            narrow = Rule(*(pattern.replace(left[0], "{folder}") for pattern in narrow))
        return narrow, pairing if narrow == rule else self._pair(narrow)


def _is_ambiguous(pairing: Pairing) -> bool:
    """It gives a mask to two images, or takes one mask in two file formats."""
    several = ([split_suffix(mask)[0] for mask, _ in masks] for masks in pairing.masks.values() if len(masks) > 1)
    return bool(pairing.rivals) or any(len(set(stems)) < len(stems) for stems in several)


def _by_folder(files: Sequence[str]) -> list[list[str]]:
    """Apart by extension too, with the folders that are named for masks first."""
    groups = defaultdict(list)
    for file in files:
        groups[folder_of(file), split_suffix(file)[1].lower()].append(file)
    return sorted(groups.values(), key=lambda group: not says_mask(plain_words(group[len(group) // 2])))


def _without_mismatches(found: list[Found]) -> list[Found]:
    """A rule that gives masks to other images than a better rule does has mistaken one number for another."""
    kept: list[Found] = []
    owners: dict[str, str] = {}
    images: set[str] = set()
    for own in sorted(found, key=lambda own: (not own.is_first_choice, -len(own.pairing.masks))):
        pairs = own.pairing.pairs()
        mismatches = sum(owners.get(mask, image) != image and image in images for image, mask in pairs)
        if 2 * mismatches < len(pairs) and own.rule not in (other.rule for other in kept):
            kept.append(own)
            owners = {mask: image for image, mask in pairs} | owners
            images.update(own.pairing.images)
    return kept
