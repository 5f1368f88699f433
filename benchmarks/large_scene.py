"""The memory that a very large GeoTIFF takes: python benchmarks/large_scene.py [SIDE] [key=value ...]

A small model learns a generated four-band 16-bit scene; the keys change its training. `segkit predict` then segments
that scene repeated to SIDE x SIDE, 30,000 by default, with a corner of nodata.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import rasterio
from measuring import processor, run_python, run_segkit

PERIOD = 1000
CLASSES = 4
COMPARED_ROWS = 1024
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)}
SMALL_MODEL = (
    *("model.encoder=test_resnet", "model.pretrained=false", "model.head=fcn", "model.width=16", "model.detail=false"),
    *("data.zoom=1", "train.steps=100", "train.crop=128", "test.tile=512"),
)


def landscape(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy 11-bit bands [4,H,W], and the classes, each of which is bright in one band."""
    rng = np.random.default_rng(seed)
    heights = cv2.resize(rng.random((8, 8, CLASSES)), (PERIOD, PERIOD), interpolation=cv2.INTER_CUBIC)
    classes = heights.argmax(2).astype(np.uint8)
    is_bright = classes == np.arange(CLASSES)[:, None, None]
    return (rng.integers(300, 900, is_bright.shape) + 1000 * is_bright).astype(np.uint16), classes


def write_scene(path: Path, side: int, seed: int = 0) -> None:
    """In compressed rows, the layout that suits windows least."""
    rows = np.tile(landscape(seed)[0], -(-side // PERIOD))[..., :side]
    profile = {"dtype": "uint16", "nodata": 0, "compress": "zstd", "zstd_level": 1, "bigtiff": "if_safer", **PLACE}
    with rasterio.open(path, "w", "GTiff", side, side, CLASSES, **profile) as file:
        for top in range(0, side, PERIOD):
            bottom = min(top + PERIOD, side)
            has_data = np.arange(side) > side // 4 - np.arange(top, bottom)[:, None]
            file.write(rows[:, : bottom - top] * has_data, window=((top, bottom), (0, side)))


def train(scratch: Path, overrides: list[str]) -> Path:
    for seed, split in enumerate(("train", "val")):
        for folder in ("images", "masks"):
            (scratch / "data" / split / folder).mkdir(parents=True)
        write_scene(scratch / "data" / split / f"images/{seed}.tif", PERIOD, seed)
        cv2.imwrite(str(scratch / "data" / split / f"masks/{seed}.png"), landscape(seed)[1])
    run_segkit("train", "custom", "--data", scratch / "data", "--out", scratch / "run", *SMALL_MODEL, *overrides)
    return scratch / "run"


def compare_grids(scene: Path, result: Path) -> None:
    given, made = (json.loads(subprocess.check_output(["gdalinfo", "-json", path])) for path in (scene, result))
    same = all(given[key] == made[key] for key in ("size", "geoTransform", "coordinateSystem"))
    band = made["bands"][0]
    print(f"gdalinfo: same grid {same}, tiles {band['block']}, nodata {band['noDataValue']},", end=" ")
    print(f"{band['colorInterpretation']}, {made['metadata']['IMAGE_STRUCTURE']['COMPRESSION']}")


def compare_pixels(run: Path, scene: Path, result: Path) -> None:
    """The top rows, against the same rows predicted from an array, in one panel."""
    import segkit
    from segkit.inference import tiling
    from segkit.io.sources import ArraySource

    tiling.ELEMENTS_A_STRIP = sys.maxsize
    with rasterio.open(scene) as given, rasterio.open(result) as made:
        pixels = given.read(window=((0, 2 * COMPARED_ROWS), (0, given.width))).transpose(1, 2, 0)
        by_window = made.read(1, window=((0, COMPARED_ROWS), (0, made.width)))
    has_data = pixels.any(2)
    whole = segkit.load(run, rescale=1).classes(ArraySource(pixels, has_data))[:COMPARED_ROWS]
    print(f"top {COMPARED_ROWS:,} rows: {np.count_nonzero(whole != by_window):,} of {whole.size:,} pixels differ")
    print(f"nodata where the scene has it: {np.array_equal(by_window != 255, has_data[:COMPARED_ROWS])}")
    truth = np.tile(landscape(0)[1], -(-whole.shape[1] // PERIOD))[:, : whole.shape[1]]
    print(f"pixel accuracy: {(by_window[:PERIOD] == truth)[has_data[:PERIOD]].mean():.1%}")


def main(side: int, overrides: list[str], scratch: Path) -> None:
    os.environ["SEGKIT_CACHE"] = str(scratch / "cache")
    scene, result = scratch / "scene.tif", scratch / "out/masks/scene.tif"
    run_python(__file__, "--write", scene, side)  # in a process of its own: a child's peak starts from its parent's
    run = train(scratch, overrides)
    outputs = ("--color", "--raw-ids", "--confidence", "--areas", "csv")
    cost = run_segkit("predict", run, scene, "--out", scratch / "out", *outputs)
    print(f"{processor()}\npredict, {side:,} x {side:,}: {cost.seconds:.0f} s, peak {cost.megabytes:,.0f} MB")
    compare_grids(scene, result)
    compare_pixels(run, scene, result)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        sys.exit(write_scene(Path(sys.argv[2]), int(sys.argv[3])))
    sides = [int(word) for word in sys.argv[1:] if word.isdigit()] or [30_000]
    with tempfile.TemporaryDirectory() as folder:
        main(sides[0], [word for word in sys.argv[1:] if "=" in word], Path(folder))
