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
from itertools import islice, product
from typing import NamedTuple

from segkit.data.custom.folder import Folder, folder_of, name_of, split_suffix
from segkit.data.custom.names import normalised_words, says_image, says_mask
from segkit.data.custom.pairs.generalise import Example, Rule
from segkit.data.custom.pairs.patterns import Pairing, Pattern, escape, pair
from segkit.data.custom.pairs.similar import PathIndex
from segkit.data.custom.scene_size import LARGE_SIDE
from segkit.data.custom.traits import evenly_spaced
from segkit.data.sample import has_same_shape
from segkit.io.geotiff import is_georeferenced

SIMILAR_PATHS = 48
"""How many of the paths most like a mask's are considered for its image."""
PHOTOS_TRIED = 4
"""How many of those that could be its image are turned into rules."""
SAMPLED_PAIRS = 5
"""How many of a rule's pairs are opened, to see whether they look like an image and its mask."""
MAX_RARE_KINDS = 32
"""Until this many rules are found, a rule may be for a single mask of an image that has others."""
MAX_NUMBERED_KINDS = 12
"""More numbered folders of masks than this are batches, and not classes or annotators."""

# These bound the search in a folder that is no dataset. A failure is a file that gives no rule.
MAX_FAILURES_IN_A_FOLDER = 4
MAX_FAILURES = 100
MAX_RULES = 400

# Whether the image's own words, and the mask's, become `*`.
_NO_WILDCARDS = (False, False)
_WILDCARDS = ((False, True), (True, False), (True, True))


class Found(NamedTuple):
    """A rule, and the pairs that it makes."""

    rule: Rule
    pairing: Pairing
    is_first_choice: bool = True
    """No other photo's path was closer to the mask's."""


def distinct_words(image: str, mask: str) -> tuple[list[str], list[str]]:
    """The words of each path that the other lacks."""
    first, second = (normalised_words(split_suffix(file)[0]) for file in (image, mask))
    return [word for word in first if word not in second], [word for word in second if word not in first]


@dataclass(frozen=True)
class PairFilter:
    """Says what could be an image and its labels: by content, and where that says little, by name."""

    folder: Folder
    knows_images: bool
    """The user named them."""
    knows_labels: bool
    """The user named them, or they are annotations."""
    takes_flat_images: bool = False
    """Drawings and scans can look like masks. This is the second try."""

    def may_be_labels(self, file: str) -> bool:
        return self.knows_labels or says_mask(normalised_words(file)) or self.folder.traits(file).is_mask

    def accepts(self, image: str, mask: str) -> bool:
        image_words, mask_words = distinct_words(image, mask)
        is_named_image = self.knows_images or (says_image(image_words) and not says_mask(image_words))
        is_named_mask = self.knows_labels or (says_mask(mask_words) and not says_mask(image_words))
        if is_named_mask:
            return is_named_image or self.takes_flat_images or not self.folder.traits(image).is_mask
        photo, labels = self.folder.traits(image), self.folder.traits(mask)
        if not labels.is_mask:
            return False
        has_other_shape = photo.size and not has_same_shape(sorted(photo.size), sorted(labels.size))
        if has_other_shape and not all(is_georeferenced(self.folder.path(file)) for file in (image, mask)):
            return False
        if self.takes_flat_images:
            return is_named_image or (photo.flatness < labels.flatness and not says_mask(image_words))
        return not photo.is_mask and not (says_mask(image_words) and says_image(mask_words))


def find_rules(pair_filter: PairFilter, images: Sequence[str], labels: Sequence[str]) -> list[Found]:
    search = _Search(pair_filter, images, labels)
    for files in _by_folder(labels):
        search.learn_from_folder(files)
    return _without_mismatches(search.found)


class _Search:
    def __init__(self, pair_filter: PairFilter, images: Sequence[str], labels: Sequence[str]) -> None:
        self.pair_filter = pair_filter
        self.folder = pair_filter.folder
        self.labels = labels
        self.index = PathIndex(images)
        numbered_folders = sum(name_of(path).isdigit() for path in set(map(folder_of, labels)))
        self.has_batches = numbered_folders > MAX_NUMBERED_KINDS
        self.found: list[Found] = []
        self.masks: set[str] = set()
        self.paired_images: set[str] = set()
        self.images: set[str] = set()
        self.failures = 0

    def learn_from_folder(self, files: list[str]) -> None:
        if self.failures >= MAX_FAILURES:
            return
        failures = 0
        for file in self._likeliest_first(files):
            if failures >= MAX_FAILURES_IN_A_FOLDER or len(self.found) >= MAX_RULES:
                break
            if self._is_unpaired(file) and not (self.pair_filter.may_be_labels(file) and self._learn_from(file)):
                failures += 1
        self.failures += failures

    def _is_unpaired(self, file: str) -> bool:
        return file not in self.masks and file not in self.paired_images

    def _likeliest_first(self, files: list[str]) -> Iterator[str]:
        """Masks compress well. Most folders are settled by any of their files, with no need to measure the rest."""
        yield files[len(files) // 2]
        yield from sorted(filter(self._is_unpaired, files), key=self._file_size)

    def _file_size(self, file: str) -> int:
        with suppress(OSError):
            return os.stat(self.folder.path(file)).st_size  # noqa: PTH116
        return 0

    def _learn_from(self, mask: str) -> bool:
        """Keep the rules that this mask gives. False if there is none."""
        examples = list(islice(self._examples_for(mask), PHOTOS_TRIED))
        best = self._best_rule(examples) if examples else None
        if not best:
            return False
        self._keep(best)
        # Other pictures of the same scenes could be the images too.
        for example in examples:
            # A shared number is too little where the first photo shares the whole name.
            is_as_close = example.shares_whole_name or not examples[0].shares_whole_name
            is_unclaimed = example.files[0] not in self.images
            if is_as_close and is_unclaimed and (other := self._rule_from(example, _NO_WILDCARDS)):
                self._keep(other._replace(is_first_choice=False))
        return True

    def _best_rule(self, examples: list[Example]) -> Found | None:
        """`4_1st.png` may go with `4.png` or with `1.png`, so each such rule is tried, and the widest is taken."""
        closest = examples[0]
        alternatives = [example for example in examples if example.shares_whole_name and example.stems != closest.stems]
        exact = [found for example in [closest, *alternatives] if (found := self._rule_from(example, _NO_WILDCARDS))]
        best = max(exact, key=lambda found: len(found.pairing.masks), default=None)
        is_rare_kind = closest.files[0] in self.paired_images and len(self.found) < MAX_RARE_KINDS
        if best and (len(best.pairing.masks) > 1 or is_rare_kind):
            return best
        # The names may have words that are in no other pair, which then become wildcards.
        for wildcards, example in product((_NO_WILDCARDS, *_WILDCARDS), examples):
            found = self._rule_from(example, wildcards)
            if found and len(found.pairing.masks) > 1:
                return found
        return best

    def _examples_for(self, mask: str) -> Iterator[Example]:
        for image in self.index.most_like(mask, SIMILAR_PATHS):
            example = Example(image, mask, self.folder.splits, self.has_batches)
            if image not in self.masks and example.is_possible() and self.pair_filter.accepts(image, mask):
                yield example

    def _keep(self, found: Found) -> None:
        self.found.append(found)
        self.masks.update(file for _, file in found.pairing.pairs())
        self.paired_images.update(found.pairing.masks)
        self.images.update(found.pairing.images)

    def _rule_from(self, example: Example, wildcards: tuple[bool, bool]) -> Found | None:
        """The widest that is not ambiguous, if its pairs look right. A single pair needs more evidence."""
        is_by_whole_name = example.shares_whole_name and not any(wildcards)
        for rule in dict.fromkeys(example.rules(wildcards)):
            pairing = self._pair(rule)
            if not _is_ambiguous(pairing) and example.files in pairing.pairs():
                is_alone = len(self.folder.pictures) <= 2 or self._are_a_dataset(*example.files)
                has_support = len(pairing.masks) > 1 or is_by_whole_name or is_alone
                is_right = has_support and self._looks_right(pairing, is_by_whole_name)
                return self._narrowed(rule, pairing) if is_right else None
        return None

    def _are_a_dataset(self, image: str, mask: str) -> bool:
        """One stack or large scene often is, beside others that have no labels. Its mask must fit it exactly."""
        photo, labels = self.folder.traits(image), self.folder.traits(mask)
        is_many_samples = labels.pages > 1 or max(labels.size, default=0) > LARGE_SIDE
        is_named = says_mask(distinct_words(image, mask)[1])
        return is_named and is_many_samples and (photo.size, photo.pages) == (labels.size, labels.pages)

    def _pair(self, rule: Rule) -> Pairing:
        return pair(self.folder, Pattern(rule.images, self.folder), Pattern(rule.masks, self.folder), self.labels)

    def _looks_right(self, pairing: Pairing, is_by_whole_name: bool) -> bool:
        pairs = pairing.pairs()
        mask_count = len(pairs) + len(pairing.orphans)
        pairs_most_files = 2 * len(pairs) >= min(len(pairing.images), mask_count)
        verdicts = [self.pair_filter.accepts(*files) for files in evenly_spaced(pairs, SAMPLED_PAIRS)]
        return (is_by_whole_name or pairs_most_files) and 2 * sum(verdicts) >= len(verdicts)

    def _narrowed(self, rule: Rule, pairing: Pairing) -> Found:
        """With the name of each folder that is always the same."""
        narrow = rule
        for name in sorted(Pattern(rule.images, self.folder).names):
            field = f"{{{name}}}"
            is_above_both = rule.images.partition(field)[0] == rule.masks.partition(field)[0]
            texts = {pairing.images[image][name] for image in (pairing.masks if is_above_both else pairing.images)}
            if name.startswith("folder") and len(texts) == 1:
                narrow = Rule(*(pattern.replace(field, escape(min(texts))) for pattern in narrow))
        left = sorted(set(re.findall(r"\{folder\d*\}", narrow.images)))
        if len(left) == 1:
            narrow = Rule(*(pattern.replace(left[0], "{folder}") for pattern in narrow))
        return Found(narrow, self._pair(narrow))


def _is_ambiguous(pairing: Pairing) -> bool:
    """It gives a mask to two images, or takes one mask in two file formats."""
    several = ([split_suffix(mask)[0] for mask, _ in masks] for masks in pairing.masks.values() if len(masks) > 1)
    return bool(pairing.ambiguous) or any(len(set(stems)) < len(stems) for stems in several)


def _by_folder(files: Sequence[str]) -> list[list[str]]:
    """Apart by extension too, with the folders that are named for masks first."""
    groups = defaultdict(list)
    for file in files:
        groups[folder_of(file), split_suffix(file)[1].lower()].append(file)
    return sorted(groups.values(), key=lambda group: not says_mask(normalised_words(group[len(group) // 2])))


def _without_mismatches(found: list[Found]) -> list[Found]:
    """A rule that gives masks to other images than a better rule does has mistaken one number for another."""
    kept: list[Found] = []
    image_by_mask: dict[str, str] = {}
    images: set[str] = set()
    best_first = sorted(found, key=lambda candidate: (not candidate.is_first_choice, -len(candidate.pairing.masks)))
    for candidate in best_first:
        pairs = candidate.pairing.pairs()
        mismatches = sum(image_by_mask.get(mask, image) != image and image in images for image, mask in pairs)
        if 2 * mismatches < len(pairs) and candidate.rule not in (other.rule for other in kept):
            kept.append(candidate)
            image_by_mask = {mask: image for image, mask in pairs} | image_by_mask
            images.update(candidate.pairing.images)
    return kept
