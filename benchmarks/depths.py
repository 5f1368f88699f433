"""Does a dataset score the same when its 8-bit images are rewritten as 12-bit and as float TIFFs?

DATASET has train/ and test/, each with images/ and masks/. Further arguments are overrides for the `custom` recipe.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from measuring import processor

import segkit
from segkit.io.images import read_image
from segkit.io.runs import Run

FORMS = {
    "8-bit": lambda photo: photo,
    "12-bit": lambda photo: np.rint(photo * (4095 / 255)).astype(np.uint16),
    "float": lambda photo: photo / np.float32(255),
    "signed float": lambda photo: photo * np.float32(7.3) - 500,
}
HELD_OUT_EVERY = 5


def rewrite(dataset: Path, target: Path, form: str) -> None:
    """The validation split is fixed here, as an automatic one follows the pixels, and so would differ by form."""
    for split in ("train", "test"):
        for number, path in enumerate(sorted((dataset / split / "images").iterdir())):
            folder = target / ("val" if split == "train" and number % HELD_OUT_EVERY == 0 else split)
            for part in ("images", "masks"):
                (folder / part).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(folder / f"images/{path.stem}.tif", FORMS[form](read_image(path)), photometric="rgb")
            shutil.copy(next((dataset / split / "masks").glob(f"{path.stem}.*")), folder / "masks")
    for class_list in dataset.glob("classes.txt"):
        shutil.copy(class_list, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    arguments = parser.parse_args()
    print(processor())
    for form in arguments.forms:
        with tempfile.TemporaryDirectory() as scratch:
            rewrite(arguments.dataset, Path(scratch, "data"), form)
            config = segkit.load_config("custom", [f"data.root={scratch}/data", *arguments.overrides])
            run = Run(segkit.train(config, Path(scratch, "run")))
            scores = segkit.evaluate(run.last, split="test")
            by_class = ", ".join(f"{row['name']} {100 * row['iou']:.1f}" for row in scores["classes"])
            print(f"{form}: mIoU {100 * scores['miou']:.1f} ({by_class})", flush=True)
