"""The way back from an annotation tool: its export labels new images, or replaces their masks.

No file of the dataset changes. A draft counts only once a person has changed it, or has marked it as checked.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace
from segkit.data.custom.draft_names import DraftName
from segkit.data.custom.exports import Exported, read_exports, unread_corrections
from segkit.data.custom.folder import Folder, stem_of
from segkit.data.custom.formats.annotations import CHECKED, ShapeDrawing
from segkit.data.custom.missing import UNLABELLED_SPLIT
from segkit.data.custom.names import split_name
from segkit.data.custom.originals import Originals
from segkit.data.custom.splits.listed import Splits
from segkit.data.inspector import Inspector
from segkit.data.sample import Sample


@dataclass
class Corrector:
    splits: Splits
    """To which this adds, and in which it replaces."""
    folder: Folder
    config: DataConfig
    labels: LabelSpace
    inspector: Inspector
    uncorrected: list[str] = field(default_factory=list)

    def apply(self) -> None:
        self._leave_out_uncorrected_samples()
        corrected = self._corrected_samples()
        replaced = 0
        for split, samples in self.splits.items():
            if split != UNLABELLED_SPLIT:
                replaced += sum(sample.key in corrected for sample in samples)
                samples[:] = [corrected.pop(sample.key, sample) for sample in samples]
        if corrected:
            self._add_to_training(corrected)
        for split in [split for split, samples in self.splits.items() if not samples]:
            del self.splits[split]
        self._describe(len(corrected), replaced)

    @cached_property
    def _originals(self) -> Originals:
        return Originals(self.splits, self.folder, self.config, self.inspector)

    def _leave_out_uncorrected_samples(self) -> None:
        """A draft may also have been filed among the dataset's own images and labels."""
        for samples in self.splits.values():
            if left_out := {sample.key for sample in samples if self._is_uncorrected(sample)}:
                self.uncorrected += [sample.image.name for sample in samples if sample.key in left_out]
                samples[:] = [sample for sample in samples if sample.key not in left_out]

    def _is_uncorrected(self, sample: Sample) -> bool:
        draft = DraftName.parse(sample.image.name)
        annotation = sample.drawing.annotation if isinstance(sample.drawing, ShapeDrawing) else None
        if not (draft and sample.mask) or (annotation and annotation.is_checked):
            return False
        if annotation and not (annotation.shapes or annotation.error):
            return True
        with suppress(InputError):  # the check reports it
            return draft.is_unchanged_in(sample.read_classes(self.labels), self.labels)
        return False

    def _corrected_samples(self) -> dict[str, Sample]:
        """By their keys."""
        corrected: dict[str, Sample] = {}
        taken = set()
        for exported in read_exports(self.folder, self.config):
            if not self._is_a_persons_work(exported):
                self.uncorrected.append(exported.annotation.image)
                continue
            taken.add(stem_of(exported.annotation.image))
            sample = self._originals.image_of(exported)
            if (earlier := corrected.get(sample.key)) and earlier.mask != exported.path:
                self.folder.notes.append(f"{exported.path} counts for {sample.key}, and {earlier.mask} does not.")
            corrected[sample.key] = exported.laid_over(sample, self.labels, self.config)
        # Each draft is there for three tools, and is corrected in one.
        self.uncorrected = [name for name in self.uncorrected if stem_of(name) not in taken]
        return corrected

    def _is_a_persons_work(self, exported: Exported) -> bool:
        """An export lists the images that nobody has opened too: with their drafts, or with no shapes at all."""
        annotation = exported.annotation
        if annotation.is_checked or not annotation.shapes:
            return annotation.is_checked
        draft = DraftName.parse(annotation.image)
        if not draft:
            return True
        stand_in = Sample(annotation.image, exported.path) if annotation.size else self._originals.image_of(exported)
        return not draft.is_unchanged_in(exported.classes(stand_in, self.labels, self.config), self.labels)

    def _add_to_training(self, new: dict[str, Sample]) -> None:
        """The training images are in no split until `settle_splits` has run, unless their folder names one."""
        if waiting := self.splits.get(UNLABELLED_SPLIT):
            waiting[:] = [sample for sample in waiting if sample.key not in new]
        train = split_name(self.config.train_split)
        others = [name for name in self.splits if name not in (split_name(self.config.val_split), UNLABELLED_SPLIT)]
        split = train if train in self.splits else min(others, default="")
        self.splits[split] = sorted([*self.splits.get(split, []), *new.values()], key=lambda sample: sample.id)

    def _describe(self, new: int, replaced: int) -> None:
        notes = self.folder.notes
        if new or replaced:
            notes.append(f"From corrections: newly labelled images {new:,}, replaced masks {replaced:,}.")
        if names := list(dict.fromkeys(stem_of(name) for name in self.uncorrected if stem_of(name))):
            notes.append(
                f"Not taken for labels, as they are unchanged drafts or have no shapes: {first_few(names, 3)}. "
                f"Mark one that is right as '{CHECKED}'."
            )
        if unread := unread_corrections(self.folder):
            notes.append(
                f"Not read: {first_few(unread, 3)}. Corrections are labelme's or Label Studio's JSON, COCO, or 'CVAT "
                "for images'. Unpack an archive first."
            )
        if not any(samples[0].mask for samples in self.splits.values()):
            raise InputError("\n".join([f"{self.folder.root} has no labels yet.", *notes]))
