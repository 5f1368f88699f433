"""Whether a model scores as well on enlarged images and on mosaics as on the originals.

python benchmarks/right_scale.py MODEL FOLDER [--count N] [--side K] [--rescale CHOICE]

FOLDER holds images/ and masks/, with masks of class indices under the images' names.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import segkit
from segkit.inference import Predictor

Pair = tuple[np.ndarray, np.ndarray]
ENLARGEMENT = 4


def read_pairs(folder: Path, count: int) -> list[Pair]:
    images = sorted((folder / "images").iterdir())[:count]
    return [(np.array(Image.open(path)), np.array(Image.open(folder / f"masks/{path.stem}.png"))) for path in images]


def enlarged(pair: Pair) -> Pair:
    size = [ENLARGEMENT * side for side in pair[1].shape[::-1]]
    image = cv2.resize(pair[0], size, interpolation=cv2.INTER_CUBIC)
    return image, cv2.resize(pair[1], size, interpolation=cv2.INTER_NEAREST_EXACT)


def mosaic(pairs: list[Pair], side: int) -> Pair:
    """Each image is cut to the size of the smallest."""
    height, width = np.min([mask.shape for _, mask in pairs], axis=0)

    def join(parts: list[np.ndarray]) -> np.ndarray:
        cut = [part[:height, :width] for part in parts]
        return np.vstack([np.hstack(cut[start : start + side]) for start in range(0, len(cut), side)])

    return join([image for image, _ in pairs]), join([mask for _, mask in pairs])


def score(predictor: Predictor, pairs: Iterable[Pair]) -> str:
    classes, factors = len(predictor.labels), []
    counts = np.zeros(classes * classes, np.int64)
    for image, truth in pairs:
        rescale = predictor.choose_rescale(image)
        factors.append(rescale.factor)
        scored = truth < classes
        cells = truth[scored].astype(np.int32) * classes + predictor.classes(image, rescale)[scored]
        counts += np.bincount(cells, minlength=len(counts))
    matrix = counts.reshape(classes, classes)
    unions = matrix.sum(0) + matrix.sum(1) - matrix.diagonal()
    present = matrix.sum(1) > 0
    miou = 100 * np.mean(matrix.diagonal()[present] / unions[present])
    return f"{miou:.1f} mIoU, {sum(factor < 1 for factor in factors)} of {len(factors)} shrunk"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=18, help="images to use; rounded down to whole mosaics")
    parser.add_argument("--side", type=int, default=3, help="images along a mosaic's side")
    parser.add_argument("--rescale", default="auto")
    options = parser.parse_args()
    predictor = segkit.load(options.model, rescale=options.rescale)
    pairs, each = read_pairs(options.folder, options.count), options.side**2
    pairs = pairs[: len(pairs) // each * each]
    mosaics = (mosaic(pairs[start : start + each], options.side) for start in range(0, len(pairs), each))
    for name, form in (("original", pairs), ("enlarged", map(enlarged, pairs)), ("mosaic", mosaics)):
        print(f"{name}: {score(predictor, form)}", flush=True)


if __name__ == "__main__":
    main()
