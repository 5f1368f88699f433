"""The way back from an annotation tool: its export labels new images, or replaces their masks.

No file of the dataset changes. A draft counts only once a person has changed it, or has marked it as checked.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace
from segkit.data.custom.draft_names import DraftName, plain_stem
from segkit.data.custom.exports import Exported, read_exports
from segkit.data.custom.folder import Folder, folder_of, name_of, stem_of
from segkit.data.custom.formats import label_studio
from segkit.data.custom.formats.annotations import CHECKED, ShapeDrawing
from segkit.data.custom.missing import UNLABELLED_SPLIT, samples_without_masks
from segkit.data.custom.names import normalised, normalised_words, split_name
from segkit.data.custom.parts import parts_of_unlabelled
from segkit.data.custom.splits.listed import Splits
from segkit.data.facts import ImageFacts
from segkit.data.inspector import Inspector
from segkit.data.sample import Sample

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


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
        files = sorted([*self.folder.corrections, *self.folder.unlabelled], key=_natural_order)
        for exported in read_exports(self.folder, files, self.config):
            if not self._is_a_persons_work(exported):
                self.uncorrected.append(exported.annotation.image)
                continue
            sample = self._image_of(exported)
            if (earlier := corrected.get(sample.key)) and earlier.mask != exported.path:
                self.folder.notes.append(f"{exported.path} counts for {sample.key}, and {earlier.mask} does not.")
            corrected[sample.key] = exported.laid_over(sample, self.labels, self.config)
        return corrected

    def _is_a_persons_work(self, exported: Exported) -> bool:
        """An export lists the images that nobody has opened too: with their drafts, or with no shapes at all."""
        annotation = exported.annotation
        if annotation.is_checked or not annotation.shapes:
            return annotation.is_checked
        draft = DraftName.parse(annotation.image)
        if not draft:
            return True
        stand_in = Sample(annotation.image, exported.path) if annotation.size else self._image_of(exported)
        return not draft.is_unchanged_in(exported.classes(stand_in, self.labels, self.config), self.labels)

    def _image_of(self, exported: Exported) -> Sample:
        stated = exported.annotation.image.replace("\\", "/")
        draft = DraftName.parse(stated)
        found = self._originals_of(draft) if draft else self._images_named(stated, exported.path)
        if not found:
            raise InputError(
                f"{exported.path} labels {name_of(stated)}, which is no image of {self.folder.root}. Put the image in "
                "its unlabelled/ folder, or give the folder that holds it with data.unlabelled."
            )
        if len(found) > 1 and not draft:
            raise InputError(
                f"{exported.path} labels {stated}, which could be {found[0].key} or {found[1].key}. Rename one of "
                "them, or put its folder before its name in that file."
            )
        return found[0]

    def _originals_of(self, draft: DraftName) -> list[Sample]:
        """Last comes the copy that the tool was given, which serves if the original has gone."""
        copies = [file for file in self.folder.corrections if DraftName.parse(file) == draft]
        candidates = [*self._by_stem[normalised(draft.stem)], *samples_without_masks(self.folder, copies)]
        facts = zip(candidates, self.inspector.images(candidates), strict=True)
        return [sample for sample, image in facts if isinstance(image, ImageFacts) and draft.is_of(image)]

    def _images_named(self, stated: str, export: Path) -> list[Sample]:
        """Of several, the one beside the export, or else the one whose path ends as it is stated."""
        for name in label_studio.names_for(stated):
            if found := self._by_file_stem.get(normalised(stem_of(name))):
                ending = normalised(f"/{folder_of(name)}/{stem_of(name)}")
                beside = [sample for sample in found if sample.image.parent == export.parent]
                alike = [sample for sample in found if normalised(f"/{sample.id}").endswith(ending)]
                return beside or alike or found
        beside_it = [file for file in self.folder.corrections if stem_of(file) == stem_of(stated)]
        return samples_without_masks(self.folder, beside_it)

    @cached_property
    def _images(self) -> list[Sample]:
        """All that an export may label. Those of a test split without masks are not for training."""
        whole = samples_without_masks(self.folder, self.folder.unlabelled)
        elsewhere = self.config.unlabelled
        if elsewhere and elsewhere.is_dir() and self.folder.root not in elsewhere.parents:
            other = Folder(elsewhere, self.config, sets_aside=False)
            whole += samples_without_masks(other, other.photos)
        listed = [
            sample
            for split, samples in self.splits.items()
            for sample in samples
            if sample.mask or split == UNLABELLED_SPLIT
        ]
        return listed + parts_of_unlabelled(whole, self.config, self.inspector)

    @cached_property
    def _by_stem(self) -> dict[str, list[Sample]]:
        by_stem = defaultdict(list)
        for sample in self._images:
            by_stem[normalised(plain_stem(sample))].append(sample)
        return by_stem

    @cached_property
    def _by_file_stem(self) -> dict[str, list[Sample]]:
        by_stem = defaultdict(list)
        for sample in self._images:
            by_stem[normalised(name_of(sample.id))].append(sample)
        return by_stem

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
        if archives := [file for file in self.folder.corrections if file.lower().endswith(_ARCHIVES)]:
            notes.append(f"{first_few(archives, 2)}: segkit does not read archives. Unpack them.")
        if not any(samples[0].mask for samples in self.splits.values()):
            raise InputError("\n".join([f"{self.folder.root} has no labels yet.", *notes]))


def _natural_order(file: str) -> list[list[str]]:
    """So that round-10 comes after round-9, and review-2 after review."""
    return [[word.zfill(12) if word.isdigit() else word for word in normalised_words(name)] for name in file.split("/")]
