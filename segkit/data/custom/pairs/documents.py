"""Annotation files that name their images themselves, and the pictures that those names mean."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from segkit.data.choice import Choice, Reading
from segkit.data.custom.folder import Folder, folder_of, name_of, stem_of
from segkit.data.custom.formats import label_studio
from segkit.data.custom.formats.annotations import Annotation, Document
from segkit.data.custom.formats.known import FORMATS
from segkit.data.custom.formats.shapes import Shape, cover_picture
from segkit.data.custom.names import normalised, normalised_words, says_derived, says_image, says_mask
from segkit.data.custom.pairs.patterns import escape
from segkit.io.files import stamp


def read_document(folder: Folder, layout: str, file: str) -> Document:
    path = folder.path(file)
    return _read_once(layout, path, stamp(path))


@lru_cache(8)
def _read_once(layout: str, path: Path, version: str) -> Document:
    return FORMATS[layout].read(path)


def is_brush_file(file: str) -> bool:
    return "task-" in file and bool(label_studio.BRUSH_FILE.fullmatch(stem_of(file)))


def read_brushes(folder: Folder, files: Sequence[str]) -> Document:
    """Label Studio's PNGs. Without its JSON, a task's image is the one whose name has the task's number."""
    images = images_by_task(folder)
    if not images:
        for file in folder.pictures:
            numbers = [word for word in normalised_words(stem_of(file)) if word.isdigit()]
            if numbers and not is_brush_file(file):
                images[numbers[-1]] = name_of(file)
    annotations: dict[tuple[str, str], Annotation] = {}
    for file in files:
        if part := label_studio.BRUSH_FILE.fullmatch(stem_of(file)):
            image = images.get(part["task"], f"task-{part['task']}.jpg")
            key = part["task"], part["annotation"]
            annotation = annotations.setdefault(key, Annotation(image, author=part["author"]))
            annotation.shapes.append(Shape(part["name"], cover_picture, folder.path(file)))
    return Document([annotations[key] for key in sorted(annotations, key=lambda key: tuple(map(int, key)))])


def images_by_task(folder: Folder) -> dict[str, str]:
    exports = filter(label_studio.LABEL_STUDIO.recognises, map(folder.path, folder.with_suffix(".json")))
    return {task: image for path in exports for task, image in label_studio.images_by_task(path).items()}


def split_of_document(folder: Folder, file: str) -> str | None:
    return folder.splits.of([*folder_of(file).split("/"), stem_of(file)])


class ImageLocator:
    """Exporters write an image's path from their own file, from an images folder, or from nothing at all."""

    def __init__(self, folder: Folder, pictures: Sequence[str]) -> None:
        self.folder = folder
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for file in pictures:
            self._by_name[normalised(name_of(file))].append(file)
            self._by_stem[_loosely(stem_of(file))].append(file)

    def find(self, annotation: Annotation, document: str) -> str | None:
        for stated in label_studio.names_for(annotation.image.replace("\\", "/")):
            files = self._by_name.get(normalised(name_of(stated))) or self._photos_named(stem_of(stated))
            if files:
                return files[0] if len(files) == 1 else self._closest(files, stated, annotation.split, document)
        return None

    def _photos_named(self, stem: str) -> list[str]:
        """With another extension, which is also how a mask may be named."""
        files = self._by_stem.get(_loosely(stem), [])
        files = [file for file in files if normalised(stem_of(file)) == normalised(stem)] or files
        return [file for file in files if not _is_in_folder_of_non_images(file) or not self.folder.traits(file).is_mask]

    def _closest(self, files: list[str], stated: str, split: str | None, document: str) -> str:
        split = self.folder.splits.of([split or ""]) or split_of_document(self.folder, document)

        def closeness(file: str) -> tuple[bool, ...]:
            """Signs that this is the image, the strongest first."""
            path, stated_path = normalised(file), normalised(stated)
            ends_alike = f"/{path}".endswith(f"/{stated_path}") or stated_path.endswith(f"/{path}")
            is_below_document = f"/{file}".startswith(f"/{folder_of(document)}/".replace("//", "/"))
            is_in_same_split = self.folder.split_of(file) == split
            is_in_image_folder = says_image(normalised_words(folder_of(file)))
            return (
                not _is_in_folder_of_non_images(file),
                ends_alike,
                is_below_document,
                is_in_same_split,
                is_in_image_folder,
            )

        best = max(map(closeness, files))
        tied = [file for file in files if closeness(file) == best]
        if len(tied) > 1:
            tied = [file for file in tied if not self.folder.traits(file).is_mask] or tied
        if len(tied) == 1:
            return tied[0]
        patterns = [
            escape(file.removesuffix(name_of(file))) + "{id}" + name_of(file)[len(stem_of(file)) :] for file in tied
        ]
        readings = [Reading(f"The images are {pattern}.", {"images": pattern}) for pattern in patterns]
        raise Choice(f"'{stated}' in {self.folder.path(document)} could be {tied[0]} or {tied[1]}.", readings)


def _loosely(stem: str) -> str:
    """An upload replaces spaces and brackets, and a spreadsheet drops leading zeros."""
    return " ".join(normalised_words(normalised(stem)))


def _is_in_folder_of_non_images(file: str) -> bool:
    words = normalised_words(name_of(folder_of(file)))
    return says_mask(words) or says_derived(words)
