"""The image of a dataset that an entry of an export is about."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.custom.draft_names import DraftName, plain_stem
from segkit.data.custom.exports import Exported
from segkit.data.custom.folder import Folder, folder_of, name_of, stem_of
from segkit.data.custom.formats import label_studio
from segkit.data.custom.missing import UNLABELLED_SPLIT, samples_without_masks
from segkit.data.custom.names import normalised
from segkit.data.custom.parts import parts_of_unlabelled
from segkit.data.custom.splits.listed import Splits
from segkit.data.facts import ImageFacts
from segkit.data.inspector import Inspector
from segkit.data.sample import Sample


@dataclass
class Originals:
    splits: Splits
    folder: Folder
    config: DataConfig
    inspector: Inspector

    def image_of(self, exported: Exported) -> Sample:
        stated = exported.annotation.image.replace("\\", "/")
        draft = DraftName.parse(stated)
        found = self._originals_of(draft) if draft else self._images_named(stated, exported.path)
        if not found:
            raise InputError(
                f"{exported.path} labels {name_of(stated)}, which is no image of {self.folder.root}. Put the image "
                "beside that file, or give the folder that holds it with data.unlabelled."
            )
        if len(found) > 1 and not draft:
            raise InputError(
                f"{exported.path} labels {stated}, which could be {found[0].key} or {found[1].key}. Rename one of "
                "them, or put its folder before its name in that file."
            )
        return found[0]

    def _originals_of(self, draft: DraftName) -> list[Sample]:
        """Last comes the copy that the tool was given, which serves if the original has gone."""
        candidates = [*self._by_stem[normalised(draft.stem)], *self._copies[draft.image_hash]]
        facts = zip(candidates, self.inspector.images(candidates), strict=True)
        return [sample for sample, image in facts if isinstance(image, ImageFacts) and draft.is_of(image)]

    def _images_named(self, stated: str, export: Path) -> list[Sample]:
        """Of several, the one beside the export, or else the one whose path ends as it is stated."""
        for name in label_studio.names_for(stated):
            if found := self._by_stem.get(normalised(plain_stem(stem_of(name)))):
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
    def _copies(self) -> dict[str, list[Sample]]:
        """By the image's hash alone, so that the drafts of every round lead to the same copy."""
        copies = defaultdict(list)
        for sample in samples_without_masks(self.folder, self.folder.corrections):
            if draft := DraftName.parse(sample.image.name):
                copies[draft.image_hash].append(sample)
        return copies

    @cached_property
    def _by_stem(self) -> dict[str, list[Sample]]:
        by_stem = defaultdict(list)
        for sample in self._images:
            by_stem[normalised(plain_stem(sample.id))].append(sample)
        return by_stem
