"""Which layout a user's folder has. A layout is a function from its files to samples, or to None."""

import re
from pathlib import Path

from segkit.config import DataConfig
from segkit.data.custom.coco import coco_layout
from segkit.data.custom.folders import Found, plain
from segkit.data.custom.labelme import labelme_layout
from segkit.data.custom.mask_layout import mask_layout
from segkit.errors import InputError, some
from segkit.files import visible_files
from segkit.images import is_image, made_by_segkit
from segkit.runs import Run

LAYOUTS = {"masks": mask_layout, "labelme": labelme_layout, "coco": coco_layout}

_CLASS_LIST = re.compile(
    r"_?(class(es)?|labels?|categories)([ _-]?(names?|dict|map|list|colou?rs?|seg))*\.(txt|csv|tsv|names)"
)


def find_samples(root: Path, config: DataConfig) -> Found:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the folder of your images and masks with --data.")
    files = _without_results(visible_files(root), root)
    layouts = {name: layout for name, layout in LAYOUTS.items() if config.layout in (None, name)}
    matches = {name: found for name, layout in layouts.items() if (found := layout(root, files, config))}
    if len(matches) > 1:
        kinds = " and ".join(f"{found.description} (data.layout={name})" for name, found in matches.items())
        raise InputError(f"{root} holds {kinds}. Choose one with that key.")
    if not matches:
        folders = sorted({path.parent.relative_to(root).as_posix() for path in files if is_image(path)})
        raise InputError(
            f"{root} has {f'images in {some(folders)}, but no labels' if folders else 'no images'} that segkit "
            "recognises. It looks for images/ and masks/, X_mask.png beside X.jpg, labelme's X.json, or a COCO file. "
            "Name other folders with data.images=NAME and data.masks=NAME, or another ending with data.mask_suffix."
        )
    (found,) = matches.values()
    found.class_lists = [path for path in files if _CLASS_LIST.fullmatch(plain(path.name))]
    found.splits = {name: sorted(samples, key=lambda s: s.id) for name, samples in found.splits.items() if samples}
    if not any(sample.mask for samples in found.splits.values() for sample in samples):
        raise InputError(f"{root} holds {found.description}, but no labelled image. Export the data again.")
    return found


def _without_results(files: list[Path], root: Path) -> list[Path]:
    """Runs and predictions that were written below the folder are no data. Predictions in its own masks/ may be."""
    results = [path.parent for path in files if path.name == Run(root).metrics.name]
    firsts = {path.parent: path for path in reversed(files) if path.parent.name == "masks"}
    results += (folder.parent for folder, path in firsts.items() if made_by_segkit(path) and not _has_inputs(folder))
    return [path for path in files if not any(folder != root and path.is_relative_to(folder) for folder in results)]


def _has_inputs(masks: Path) -> bool:
    return any(masks.parent.glob("[Ii]mage*"))
