"""Images without masks, and pairs that cannot be used: what the keys do with them, and what to offer if none is set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import IGNORE, UNKNOWN, is_background
from segkit.data.choice import Reading
from segkit.data.custom.folder import Folder, folder_of, split_suffix
from segkit.data.custom.labelling import Labelling
from segkit.data.custom.names import normalised_words
from segkit.data.custom.splits.listed import Splits
from segkit.data.facts import ImageFacts, MaskFacts
from segkit.data.inspector import Inspector
from segkit.data.sample import Decoding, Sample, has_same_shape
from segkit.data.survey import file_problems
from segkit.io.masks import MaskFile

UNLABELLED_SPLIT = "unlabelled"
MISSING_MASKS = [
    Reading("Images without a mask show nothing, and are all background.", {"missing_masks": "background"}),
    Reading("Images without a mask are not labelled yet.", {"missing_masks": "unlabelled"}),
    Reading("Images without a mask are left out.", {"missing_masks": "skip"}),
]
FIRST_PAGES = Reading("Only the first page of each file counts.", {"pages": "first"})
SKIP_BAD_PAIRS = Reading("The files that cannot be used are left out.", {"bad_pairs": "skip"})


class BlankMask:
    """The mask of an image that shows nothing."""

    def draw(self, sample: Sample) -> MaskFile:
        return MaskFile(np.zeros(sample.size(), np.uint8))

    def version(self) -> str:
        return "blank"


@dataclass
class SplitBuilder:
    """Applies `data.bad_pairs` and `data.missing_masks`."""

    splits: Splits
    """The samples of each split, to which this adds and from which it removes."""
    config: DataConfig
    notes: list[str]
    has_missing_masks: bool = False

    def drop_bad_pairs(self, inspector: Inspector) -> None:
        dropped = []
        for split, samples in list(self.splits.items()):
            facts = zip(samples, inspector.images(samples), inspector.masks(samples), strict=True)
            self.splits[split] = []
            for sample, image, mask in facts:
                if problems := file_problems(sample, image, mask):
                    dropped.append(problems[0].file)
                else:
                    self.splits[split].append(sample)
            if not self.splits[split]:
                del self.splits[split]
        if not self.splits:
            raise InputError(f"data.bad_pairs=skip leaves nothing. Unset it, to see what is wrong with {dropped[0]}.")
        if dropped:
            self.notes.append(f"Left out by data.bad_pairs: {first_few(list(dict.fromkeys(dropped)), 3)}")

    def add_unmasked(self, unmasked: Splits, labelling: Labelling) -> None:
        """A test split with no masks at all, and a folder that is called unlabelled, need no question."""
        unsettled = []
        for split, samples in unmasked.items():
            for sample in samples:
                if split == "test" and split not in self._labelled_splits:
                    self.splits.setdefault(split, []).append(replace(sample, mask=None))
                elif {"unlabelled", "unlabeled"} & set(normalised_words(folder_of(sample.id))):
                    self.splits.setdefault(UNLABELLED_SPLIT, []).append(replace(sample, mask=None))
                else:
                    unsettled.append((split, sample))
        how = self.config.missing_masks or self._by_convention(len(unsettled))
        if unsettled and how:
            meaning = {"background": "All background", "unlabelled": "Unlabelled", "skip": "Left out"}[how]
            images = list(dict.fromkeys(sample.image for _, sample in unsettled))
            self.notes.append(f"{meaning}, as they have no labels: {first_few(images, 3)}")
        zero_is_background = replace(labelling.labels, table=((0, _background_of(labelling)),))
        blank = Decoding(own_labels=zero_is_background)
        for split, sample in unsettled:
            if how == "background":
                self.splits.setdefault(split, []).append(
                    replace(sample, mask=sample.image, drawing=BlankMask(), decoding=blank)
                )
            elif how == "unlabelled":
                self.splits.setdefault(UNLABELLED_SPLIT, []).append(replace(sample, mask=None))
            elif how is None:  # the check reports it, with the other problems
                self.splits.setdefault(split, []).append(sample)
                self.has_missing_masks = True
        for samples in self.splits.values():
            samples.sort(key=lambda sample: sample.id)

    @property
    def _labelled_splits(self) -> set[str]:
        return {name for name, samples in self.splits.items() if samples[0].mask}

    def _by_convention(self, count: int) -> str | None:
        """YOLO writes no file for an image that shows nothing, and a COCO file lists the images of its dataset."""
        if self.config.layout == "yolo" and 2 * count < sum(map(len, self.splits.values())):
            return "background"
        return "skip" if self.config.layout == "coco" else None


def samples_without_masks(folder: Folder, files: list[str]) -> list[Sample]:
    return [Sample(split_suffix(file)[0], folder.path(file)) for file in folder.photos_among(files)]


def _background_of(labelling: Labelling) -> int:
    """The class of that name, or else the commonest."""
    labels, census = labelling.labels, labelling.census
    shares = np.zeros(IGNORE + 1)
    for value in census.values:
        if (index := labels.class_of(value)) not in (UNKNOWN, IGNORE):
            shares[index] += census.share(value)
    named = [index for index, name in enumerate(labels.names) if is_background(name) and shares[index] > 0.25]
    return named[0] if named else int(shares.argmax())


def remedies_for_sizes(samples: Sequence[Sample], inspector: Inspector) -> list[Reading]:
    """For masks that differ in size from their images."""
    facts = zip(samples, inspector.images(samples), inspector.masks(samples), strict=True)
    sizes = [
        (sample, image.size, mask.size)
        for sample, image, mask in facts
        if isinstance(image, ImageFacts) and isinstance(mask, MaskFacts) and image.size != mask.size
    ]
    readings = []
    if any(image == mask[::-1] and sample.orientation() >= 5 for sample, image, mask in sizes):
        other = "upright" if sizes[0][0].decoding.mask_frame == "stored" else "stored"
        readings.append(Reading(f"The masks lie over the photos as those are {other}.", {"mask_frame": other}))
    if any(has_same_shape(image, mask) for _, image, mask in sizes):
        readings.append(Reading("A mask covers its whole image, at another scale.", {"mask_frame": "scaled"}))
    return [*readings, SKIP_BAD_PAIRS]
