"""Splits that are not folders: lists of names, or a word at the start of each file's name."""

import re
from collections import defaultdict

from segkit.core.errors import InputError, first_few
from segkit.data.custom.folder import Folder, name_of, split_suffix, stem_of
from segkit.data.custom.names import plain, split_name
from segkit.data.custom.text import read_text
from segkit.data.sample import Sample

Splits = dict[str, list[Sample]]


def split_by_lists(samples: list[Sample], folder: Folder, only_official: bool) -> Splits:
    """VOC and CVAT list each split in ImageSets/Segmentation, and others in train.txt and val.txt."""
    texts = folder.with_suffix(".txt")
    official = [file for file in texts if f"/{plain(file)}".endswith(f"/imagesets/segmentation/{plain(name_of(file))}")]
    if only_official and not official:
        return {"": samples}
    loose = [file for file in texts if split_name(stem_of(file)) in ("train", "val", "test")]
    lists = {split_name(stem_of(file)): file for file in official or loose}
    if "train" in lists:
        lists.pop("trainval", None)
    if not official and not ("train" in lists and 1 < len(lists) == len(loose)):
        return _by_first_word(samples, folder)

    by_name = _by_ending(samples)
    splits: Splits = defaultdict(list)
    for split, file in lists.items():
        for line in dict.fromkeys(filter(None, map(str.strip, read_text(folder.path(file)).splitlines()))):
            if sample := _find(line, by_name):
                splits["" if split in ("default", "trainval") else split].append(sample)
            elif official:
                raise InputError(
                    f"{folder.path(file)} lists '{line}', which is no image here. Add it, or remove the line."
                )
            else:
                folder.notes.append(
                    f"{file} is not taken for a split, as it lists '{line[:80]}', which is no image here."
                )
                return {"": samples}
    listed = {sample.id for own in splits.values() for sample in own}
    unlisted = [sample for sample in samples if sample.id not in listed]
    if unlisted and not official:
        folder.notes.append(
            f"The lists of splits are not used, as they lack {first_few([own.id for own in unlisted], 3)}."
        )
        return {"": samples}
    if ids := [sample.id for sample in unlisted]:
        folder.notes.append(f"Left out, as ImageSets/Segmentation does not list them: {first_few(ids, 3)}")
    return {split: sorted(own, key=lambda sample: sample.id) for split, own in splits.items()}


def _by_ending(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Each sample under its name, its folder and name, and so on."""
    found = defaultdict(list)
    for sample in samples:
        parts = plain(sample.id).split("/")
        for start in range(len(parts)):
            found["/".join(parts[start:])].append(sample)
    return found


def _find(line: str, by_ending: dict[str, list[Sample]]) -> Sample | None:
    """A line is a name or a path, with or without its extension, and perhaps with the mask's after it."""
    for text in (line, re.split(r"[\s,]", line)[0]):
        parts = split_suffix(plain(text).replace("\\", "/"))[0].split("/")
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
