"""Finding a folder's class list: a text file, YOLO's data.yaml, or nnU-Net's dataset.json."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.choice import Choice, Reading
from segkit.data.custom.class_list import Entry, read_class_list
from segkit.data.custom.folder import Folder, name_of, stem_of
from segkit.data.custom.formats import yolo
from segkit.data.custom.formats.annotations import IGNORED_NAME
from segkit.data.custom.text import read_json


def find_class_list(folder: Folder, config: DataConfig) -> tuple[Path | None, list[Entry]]:
    if config.class_list:
        is_yaml = config.class_list.suffix.lower() in (".yaml", ".yml")
        return config.class_list, (yolo.read_names if is_yaml else read_class_list)(config.class_list)
    lists = {path: entries for path, entries in _lists_in(folder, config) if entries}
    # A copy that gives only the names agrees with one that also gives values or colours.
    fullest_first = sorted(lists, key=lambda path: all(entry == Entry(entry.name) for entry in lists[path]))
    classes = {path: [entry for entry in entries if entry.name != IGNORED_NAME] for path, entries in lists.items()}
    for path in fullest_first[1:]:
        expected = classes[fullest_first[0]]
        if classes[path] not in (expected, [Entry(entry.name) for entry in expected]):
            readings = [
                Reading(f"The classes are those of {file}.", {"class_list": str(file)}) for file in fullest_first[:6]
            ]
            raise Choice(f"{fullest_first[0]} and {path} list different classes.", readings)
    return (fullest_first[0], lists[fullest_first[0]]) if fullest_first else (None, [])


def _lists_in(folder: Folder, config: DataConfig) -> Iterator[tuple[Path, list[Entry]]]:
    if config.layout == "yolo":
        files = [*folder.with_suffix(".yaml"), *folder.with_suffix(".yml")]
        files = [file for file in files if stem_of(file) in ("data", "dataset")] or files
        named = [(path, entries) for path in map(folder.path, files) if (entries := yolo.read_names(path))]
        if named:
            yield from named
            return
    for file in folder.class_lists:
        if name_of(file) != "obj.names" or config.layout == "yolo":
            yield folder.path(file), read_class_list(folder.path(file))
    if not folder.class_lists and config.layout == "masks":
        for file in folder.others:
            if name_of(file) == "dataset.json":
                yield folder.path(file), _nnunet_labels(folder.path(file))


def _nnunet_labels(path: Path) -> list[Entry]:
    """Version 2 maps names to numbers, and version 1 numbers to names. Any other file gives none."""
    with suppress(InputError, LookupError, TypeError, ValueError, AttributeError):
        labels = read_json(path)["labels"]
        pairs = [(name, int(key)) if key.isdigit() else (key, int(name)) for key, name in labels.items()]
        return [Entry(IGNORED_NAME if name == "ignore" else str(name), value) for name, value in pairs]
    return []
