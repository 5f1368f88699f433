"""Time and memory by a scene's area and a stack's pages: python benchmarks/scene_datasets.py [SIDE ...]"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from measuring import processor, run_segkit
from rasterio.warp import transform

BLOCK, FIELD = 500, 100
PLACE = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_400_000)
TRAINING = ("model.encoder=test_resnet", "model.pretrained=false", "model.width=16", "train.steps=100", "train.crop=64")


def write_scene(root: Path, side: int, tiled: bool) -> Path:
    """Four bands of 16 bits with nodata, and a GeoJSON square in every 100 x 100 pixels."""
    root.mkdir()
    rng = np.random.default_rng(0)
    in_square = np.arange(side) % FIELD < 30
    shape = {"height": side, "width": side, "count": 4, "dtype": "uint16", "nodata": 0, "tiled": tiled}
    place = {"crs": "EPSG:32632", "transform": PLACE}
    with rasterio.open(root / "scene.tif", "w", "GTiff", compress="zstd", zstd_level=1, **shape, **place) as file:
        for top in range(0, side, BLOCK):
            rows = in_square[top : top + BLOCK]
            pixels = rng.integers(200, 216, (4, len(rows), side), np.uint16) + np.uint16(900) * np.outer(
                rows, in_square
            )
            file.write(pixels, window=((top, top + len(rows)), (0, side)))
    corners = np.indices((side // FIELD,) * 2).reshape(2, -1, 1) * FIELD + [[[0, 30, 30, 0, 0]], [[0, 0, 30, 30, 0]]]
    east, north = PLACE.c + PLACE.a * corners[0].ravel(), PLACE.f + PLACE.e * corners[1].ravel()
    rings = np.transpose(transform("EPSG:32632", "EPSG:4326", east, north)).reshape(-1, 1, 5, 2).tolist()
    features = [{"type": "Feature", "geometry": {"type": "Polygon", "coordinates": ring}} for ring in rings]
    (root / "labels.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return root


def write_stack(root: Path, pages: int, side: int = 256) -> Path:
    root.mkdir()
    rng = np.random.default_rng(0)
    masks = rng.integers(0, 3, (pages, 8, 8), np.uint8).repeat(side // 8, 1).repeat(side // 8, 2)
    tifffile.imwrite(root / "labels.tif", masks, compression="zlib")
    tifffile.imwrite(root / "scan.tif", rng.integers(0, 900, masks.shape, np.uint16) + np.uint16(1000) * masks)
    return root


def measure(what: str, *arguments: object) -> None:
    """Processor time, summed over the threads, so that the figures do not depend on the number of cores."""
    before = os.times()
    megabytes = run_segkit(*arguments).megabytes
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{what}: {seconds:.1f} s of processor time, peak {megabytes:,.0f} MB", flush=True)


def written(write: Callable[..., Path], *arguments: object) -> Path:
    """In another process, as a command's peak memory starts at that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(write, *arguments).result()


@contextmanager
def new_folder() -> Iterator[Path]:
    """With an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEGKIT_CACHE"] = f"{folder}/cache"
        yield Path(folder)


def main(sides: list[int]) -> None:
    print(processor())
    for side, layout in product(sides, ("tiles", "strips")):
        with new_folder() as folder:
            data = ("custom", "--data", written(write_scene, folder / "data", side, layout == "tiles"))
            measure(f"check, {side:,} pixels a side, in {layout}", "check", *data)
            if layout == "tiles":
                measure(f"train, {side:,} pixels a side", "train", *data, *TRAINING, "--out", folder / "run")
    for pages in (200, 2000):
        with new_folder() as folder:
            measure(
                f"check, {pages:,} pages", "check", "custom", "--data", written(write_stack, folder / "data", pages)
            )


if __name__ == "__main__":
    main([int(side) for side in sys.argv[1:]] or [4000, 12_000])
