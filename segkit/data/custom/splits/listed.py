"""Splits that are not folders: lists of names, or a word at the start of each file's name."""

import re
from collections import defaultdict

from segkit.core.errors import InputError, first_few
from segkit.data.custom.folder import Folder, name_of, split_suffix, stem_of
from segkit.data.custom.names import normalised, split_name
from segkit.data.custom.text import read_text
from segkit.data.sample import Sample

Splits = dict[str, list[Sample]]
"""Samples by the name of their split. Those in no split are under ""."""


def split_by_lists(samples: list[Sample], folder: Folder, only_voc_lists: bool) -> Splits:
    """VOC and CVAT list each split in ImageSets/Segmentation, and others in train.txt and val.txt."""
    texts = folder.with_suffix(".txt")
    voc_lists = [
        file
        for file in texts
        if f"/{normalised(file)}".endswith(f"/imagesets/segmentation/{normalised(name_of(file))}")
    ]
    if only_voc_lists and not voc_lists:
        return {"": samples}
    other_lists = [file for file in texts if split_name(stem_of(file)) in ("train", "val", "test")]
    lists = {split_name(stem_of(file)): file for file in voc_lists or other_lists}
    if "train" in lists:
        lists.pop("trainval", None)
    has_one_list_each = "train" in lists and len(lists) > 1 and len(lists) == len(other_lists)
    if not voc_lists and not has_one_list_each:
        return _by_first_word(samples, folder)

    by_name = _by_ending(samples)
    splits: Splits = defaultdict(list)
    for split, file in lists.items():
        lines = [line.strip() for line in read_text(folder.path(file)).splitlines() if line.strip()]
        for line in dict.fromkeys(lines):
            if sample := _find(line, by_name):
                splits["" if split in ("default", "trainval") else split].append(sample)
            elif voc_lists:
                raise InputError(
                    f"{folder.path(file)} lists '{line}', which is no image here. Add it, or remove the line."
                )
            else:
                folder.notes.append(
                    f"{file} is not taken for a split, as it lists '{line[:80]}', which is no image here."
                )
                return {"": samples}
    listed = {sample.id for members in splits.values() for sample in members}
    unlisted = [sample for sample in samples if sample.id not in listed]
    if unlisted and not voc_lists:
        folder.notes.append(
            f"The lists of splits are not used, as they lack {first_few([sample.id for sample in unlisted], 3)}."
        )
        return {"": samples}
    if ids := [sample.id for sample in unlisted]:
        folder.notes.append(f"Left out, as ImageSets/Segmentation does not list them: {first_few(ids, 3)}")
    return {split: sorted(members, key=lambda sample: sample.id) for split, members in splits.items()}


def _by_ending(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Each sample under its name, its folder and name, and so on."""
    found = defaultdict(list)
    for sample in samples:
        parts = normalised(sample.id).split("/")
        for start in range(len(parts)):
            found["/".join(parts[start:])].append(sample)
    return found


def _find(line: str, by_ending: dict[str, list[Sample]]) -> Sample | None:
    """A line is a name or a path, with or without its extension, and perhaps with the mask's after it."""
    for text in (line, re.split(r"[\s,]", line)[0]):
        parts = split_suffix(normalised(text).replace("\\", "/"))[0].split("/")
        for start in range(len(parts)):
            if len(found := by_ending.get("/".join(parts[start:]), [])) == 1:
                return found[0]
    return None


def _by_first_word(samples: list[Sample], folder: Folder) -> Splits:
    splits: Splits = defaultdict(list)
    for sample in samples:
        found = folder.splits.find(re.split(r"[\W_\d]", name_of(sample.id))[0])
        if not found or found.start():
            return {"": samples}
        splits[split_name(found[0])].append(sample)
    return splits if "train" in splits and len(splits) > 1 else {"": samples}
