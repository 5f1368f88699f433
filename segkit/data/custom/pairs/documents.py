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
from segkit.data.custom.names import plain, plain_words, says_by_product, says_image, says_mask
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
            numbers = [word for word in plain_words(stem_of(file)) if word.isdigit()]
            images |= {numbers[-1]: name_of(file)} if numbers and not is_brush_file(file) else {}
    annotations: dict[tuple[str, str], Annotation] = {}
    for file in files:
        if part := label_studio.BRUSH_FILE.fullmatch(stem_of(file)):
            image = images.get(part["task"], f"task-{part['task']}.jpg")
            own = annotations.setdefault((part["task"], part["annotation"]), Annotation(image, author=part["author"]))
            own.shapes.append(Shape(part["name"], cover_picture, folder.path(file)))
    return Document([annotations[key] for key in sorted(annotations, key=lambda key: tuple(map(int, key)))])


def images_by_task(folder: Folder) -> dict[str, str]:
    exports = filter(label_studio.LABEL_STUDIO.recognises, map(folder.path, folder.with_suffix(".json")))
    return {task: image for path in exports for task, image in label_studio.images_by_task(path).items()}


def split_of_document(folder: Folder, file: str) -> str | None:
    return folder.splits.of([*folder_of(file).split("/"), stem_of(file)])


class Locator:
    """Exporters write an image's path from their own file, from an images folder, or from nothing at all."""

    def __init__(self, folder: Folder, pictures: Sequence[str]) -> None:
        self.folder = folder
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for file in pictures:
            self._by_name[plain(name_of(file))].append(file)
            self._by_stem[_loosely(stem_of(file))].append(file)

    def find(self, annotation: Annotation, source: str) -> str | None:
        for stated in label_studio.names_for(annotation.image.replace("\\", "/")):
            files = self._by_name.get(plain(name_of(stated))) or self._photos_named(stem_of(stated))
            if files:
                return files[0] if len(files) == 1 else self._closest(files, stated, annotation.split, source)
        return None

    def _photos_named(self, stem: str) -> list[str]:
        """With another extension, which is also how a mask may be named."""
        files = self._by_stem.get(_loosely(stem), [])
        files = [file for file in files if plain(stem_of(file)) == plain(stem)] or files
        return [file for file in files if not _is_named_otherwise(file) or not self.folder.look(file).is_mask]

    def _closest(self, files: list[str], stated: str, split: str | None, source: str) -> str:
        split = self.folder.splits.of([split or ""]) or split_of_document(self.folder, source)

        def closeness(file: str) -> tuple[bool, ...]:
            return (
                not _is_named_otherwise(file),
                f"/{plain(file)}".endswith(f"/{plain(stated)}") or plain(stated).endswith(f"/{plain(file)}"),
                f"/{file}".startswith(f"/{folder_of(source)}/".replace("//", "/")),
                self.folder.splits.of(folder_of(file).split("/")) == split,
                says_image(plain_words(folder_of(file))),
            )

        best = max(map(closeness, files))
        tied = [file for file in files if closeness(file) == best]
        if len(tied) > 1:
            tied = [file for file in tied if not self.folder.look(file).is_mask] or tied
        if len(tied) == 1:
            return tied[0]
        patterns = [
            escape(file.removesuffix(name_of(file))) + "{id}" + name_of(file)[len(stem_of(file)) :] for file in tied
        ]
        readings = [Reading(f"The images are {pattern}.", {"images": pattern}) for pattern in patterns]
        raise Choice(f"'{stated}' in {self.folder.path(source)} could be {tied[0]} or {tied[1]}.", readings)


def _loosely(stem: str) -> str:
    """An upload replaces spaces and brackets, and a spreadsheet drops leading zeros."""
    return " ".join(plain_words(plain(stem)))


def _is_named_otherwise(file: str) -> bool:
    words = plain_words(name_of(folder_of(file)))
    return says_mask(words) or says_by_product(words)
