"""A folder of drafts: copies of the images, with a first version of their labels for each annotation tool."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from segkit.core.labels import LabelSpace
from segkit.core.scaling import picture_of
from segkit.data.custom.draft_names import DraftName
from segkit.data.facts import inspect_image
from segkit.data.sample import Sample
from segkit.io.files import numbered_paths, write_atomically
from segkit.io.image_encoding import encode_jpeg, encode_png
from segkit.io.tables import as_json_list
from segkit.review import tool_files
from segkit.review.outlines import outlines_of
from segkit.runtime.console import progress

_SHOWN_AS_THEY_ARE = (".jpg", ".jpeg", ".png")


def write_drafts(
    folder: Path, samples: Sequence[Sample], classes_of: Callable[[Sample], np.ndarray], labels: LabelSpace
) -> dict[str, Path]:
    """Returns each sample's copy of its image, by its key. Earlier drafts may have been edited, so they stay."""
    if not samples:
        return {}
    folder = next(path for path in numbered_paths(folder) if not os.path.lexists(path))
    copies, cvat_images, tasks = {}, [], []
    with progress("Writing drafts", len(samples)) as advance:
        for number, sample in enumerate(samples):
            pixels, valid = sample.read_with_valid()
            picture = picture_of(pixels)
            outlines, classes = outlines_of(classes_of(sample), labels)
            name = DraftName.of(sample, inspect_image(pixels, valid), classes, labels)
            suffix, content = _copy_of(sample, pixels, picture)
            draft = tool_files.Draft(f"{name}{suffix}", outlines, classes)
            copies[sample.key] = folder / "images" / draft.file_name
            write_atomically(copies[sample.key], content, sync=False)
            write_atomically(folder / "images" / f"{name}.json", tool_files.as_labelme(draft, labels), sync=False)
            cvat_images.append(tool_files.cvat_image(draft, number, labels))
            tasks.append(tool_files.label_studio_task(draft, encode_jpeg(picture), labels))
            advance()
    files = {
        "cvat/annotations.xml": tool_files.as_cvat(cvat_images, labels),
        "cvat/labels.json": json.dumps(tool_files.cvat_labels(labels), indent=1).encode(),
        "label-studio/tasks.json": b"".join(as_json_list(tasks)),
        "label-studio/config.xml": tool_files.label_studio_config(labels),
    }
    for file, content in files.items():
        write_atomically(folder / file, content, sync=False)
    return copies


def _copy_of(sample: Sample, pixels: np.ndarray, picture: np.ndarray) -> tuple[str, bytes]:
    """The extension and the content of a file that every tool shows alike. They differ about EXIF's rotations."""
    suffix = sample.image.suffix.lower()
    is_plain = pixels.dtype == np.uint8 and not sample.is_part and sample.orientation() == 1
    if is_plain and suffix in _SHOWN_AS_THEY_ARE:
        return suffix, sample.image.read_bytes()
    return ".png", encode_png(picture)
