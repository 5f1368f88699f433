"""Objects against SciPy's labelling, and outlines against shapely, pycocotools and segkit's own readers."""

import csv
import json
import shutil

import numpy as np
import pytest
import shapely
import tifffile
import torch
from generated import blocks, live_model, save, smooth_image, with_labels
from hypothesis import given
from hypothesis import strategies as st
from maps import EARTH_RADIUS, NORTH, PIXEL, WEST, geotiff
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy import ndimage

import segkit
from segkit.core.labels import LabelSpace
from segkit.data.dataset import open_dataset
from segkit.inference.objects import shapes
from segkit.inference.objects.regions import find_regions, mean_values
from segkit.inference.objects.specks import remove_specks
from segkit.models.weights import save_weights

NAMES = ["background", "=crack", "stain"]


def labelled(mask, min_area=1):
    """Each region's class and pixels, by SciPy."""
    found = []
    for index in (1, 2):
        numbers, count = ndimage.label(mask == index, np.ones((3, 3)))
        found += [(index, numbers == number) for number in range(1, count + 1)]
    return [(index, pixels) for index, pixels in found if pixels.sum() >= min_area]


def described(index, pixels, values):
    rows, columns = np.nonzero(pixels)
    box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    return [index, len(rows), *box, columns.mean() + 0.5, rows.mean() + 0.5, values[pixels].mean()]


def in_order(rows):
    return np.array(sorted(rows, key=lambda row: tuple(row[:6])), float)


speckled = st.builds(
    lambda seed, side, values: blocks(np.random.default_rng(seed), values, (23, 31), side),
    st.integers(0, 999),
    st.integers(1, 4),
    st.sampled_from([[0, 1], [0, 1, 1, 1], [0, 1, 1, 2, 255]]),
)


@given(speckled, st.integers(1, 6))
def test_regions_are_scipys(mask, min_area):
    values = np.random.default_rng(0).integers(0, 256, mask.shape)
    regions = find_regions(mask, {1, 2}, min_area)
    means = mean_values(regions, np.array_split(values, 4))
    actual = [[r.class_index, r.area, *r.box, *r.centre, mean] for r, mean in zip(regions, means, strict=True)]
    expected = [described(index, pixels, values) for index, pixels in labelled(mask, min_area)]
    np.testing.assert_allclose(in_order(actual), in_order(expected))


@given(speckled)
def test_outlines_are_valid_for_a_gis_and_exact_as_one_ring(mask):
    drawn = np.zeros_like(mask)
    for region in find_regions(mask, {1, 2}, 1):
        outline, *holes = shapes._without_touching(region.rings)
        assert shapely.Polygon(outline, holes).is_valid
        ring = shapes._as_one_ring(region).ravel().tolist()
        drawn += region.class_index * coco_mask.decode(coco_mask.frPyObjects([ring], *mask.shape))[..., 0]
    assert np.array_equal(drawn, mask % 255)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    network, card = live_model(classes=3, detail=True)
    save_weights(
        path := tmp_path_factory.mktemp("m") / "m.safetensors", network, with_labels(card, LabelSpace.of(NAMES))
    )
    return path


@pytest.fixture
def predict(cli, model, tmp_path):
    def run(*options, status=0):
        cli("predict", model, tmp_path / "images", "--out", tmp_path / "out", *options, status=status)
        return cli.messages

    return run


def write_images(tmp_path, count=4):
    for index in range(count):
        save(tmp_path / f"images/{index}.png", smooth_image(96, 120, index))


def read(path):
    return np.array(Image.open(path))


def correct(path, classes):
    with Image.open(path) as picture:
        picture.load()
        comment = picture.text
    picture.putdata(classes.ravel())
    info = PngInfo()
    for key, text in comment.items():
        info.add_text(key, text)
    picture.save(path, pnginfo=info)


def assert_read_back_as_the_masks(tmp_path, count):
    data = shutil.copytree(tmp_path / "out/shapes", tmp_path / "data/labels").parent
    shutil.copytree(tmp_path / "images", data / "images")
    dataset = open_dataset(segkit.load_config("custom", [f"data.root={data}"]).data)
    samples = [sample for split in dataset.splits() for sample in dataset.samples(split)]
    assert len(samples) == count
    for sample in samples:
        found = np.array(dataset.labels.names)[sample.read_classes(dataset.labels)]
        assert np.array_equal(found, np.array(NAMES)[read(tmp_path / "out/masks" / sample.image.name)])


@pytest.mark.parametrize("file_format", ["coco", "labelme", "yolo", "geojson"])
def test_shapes_are_read_back_as_the_masks(predict, tmp_path, file_format):
    write_images(tmp_path)
    predict()
    # Holes, islands in holes, single pixels and corners that touch.
    correct(tmp_path / "out/masks/0.png", blocks(np.random.default_rng(0), [0, 1, 1, 1, 2], (96, 120), 1))
    correct(tmp_path / "out/masks/1.png", np.zeros((96, 120), np.uint8))
    predict("--shapes", file_format)
    assert_read_back_as_the_masks(tmp_path, 4)
    if file_format == "coco":
        coco = COCO(tmp_path / "out/shapes/_annotations.coco.json")
        assert all(coco.annToMask(item).sum() == item["area"] for item in coco.anns.values())


def test_the_table_follows_the_masks_and_edited_files_are_kept(predict, tmp_path):
    write_images(tmp_path, 2)
    out = tmp_path / "out"
    messages = predict("--objects", "csv", "--shapes", "yolo", "--min-area", 5)
    stains = sum(index == 2 for path in out.glob("masks/*") for index, _ in labelled(read(path), 5))
    assert f"stain {stains}" in messages.partition("Objects of at least 5 pixels: ")[2]
    rows = [row for row in csv.reader((out / "objects.csv").read_text().splitlines()) if row[0].endswith("0.png")]
    actual = [[["", "'=crack", "stain"].index(row[2]), *map(float, row[3:])] for row in rows]
    confidence = read(out / "confidence/0.png") / 255
    expected = [described(*region, confidence) for region in labelled(read(out / "masks/0.png"), 5)]
    assert len(expected) > 2
    np.testing.assert_allclose(in_order(actual), in_order(expected), atol=0.006)

    mask = np.zeros((96, 120), np.uint8)
    mask[10:20, 30:34] = mask[50, 50] = 2
    correct(out / "masks/0.png", mask)
    (out / "shapes/1.txt").write_text("mine")
    assert f"Kept, as they may hold your changes: {out / 'shapes/1.txt'}" in predict()
    assert (out / "shapes/1.txt").read_text() == "mine"
    assert len((out / "shapes/0.txt").read_text().splitlines()) == 1
    assert "0.png,1,stain,40,30,10,4,10,32.0,15.0,\n" in (out / "objects.csv").read_text()


def test_min_area_clears_the_mask_of_small_objects_and_of_nothing_else(predict, tmp_path):
    write_images(tmp_path, 1)
    predict()
    before = read(tmp_path / "out/masks/0.png")
    predict("--min-area", 60)
    after = read(tmp_path / "out/masks/0.png")
    is_speck = np.any([pixels for _, pixels in labelled(before) if pixels.sum() < 60], axis=0)
    assert is_speck.any() and np.array_equal(after != before, is_speck)


def test_a_speck_takes_the_class_around_it():
    expected = np.zeros((12, 20), np.uint8)
    expected[:, 10:] = 1
    expected[5, 12], expected[0] = 0, 255
    mask = expected.copy()
    mask[3:5, 3] = mask[8, 16:18] = mask[1, 5] = 2
    remove_specks(mask, LabelSpace.of(NAMES), 3)
    assert np.array_equal(mask, expected)


def test_a_scenes_objects_are_whole_and_in_metres(predict, tmp_path):
    geotiff(tmp_path / "images/scene.tif", smooth_image(600, 300))
    predict("--objects", "json", "--shapes", "geojson", "--window", 128, 128, "--rescale", 1)
    mask = tifffile.imread(tmp_path / "out/masks/scene.tif")
    rows = json.loads((tmp_path / "out/objects.json").read_text())
    assert sorted(row["pixels"] for row in rows) == sorted(pixels.sum() for _, pixels in labelled(mask))
    assert any(row["top"] < 256 < row["top"] + row["height"] for row in rows)
    metres = PIXEL / np.cosh(NORTH / EARTH_RADIUS)  # Mercator stretches by the secant of the latitude
    features = json.loads((tmp_path / "out/shapes/scene.geojson").read_text())["features"]
    for row, feature in zip(rows, features, strict=True):
        assert row["area_m2"] == pytest.approx(row["pixels"] * metres**2, rel=0.01)
        assert row["width_m"] == pytest.approx(row["width"] * metres, rel=0.01)
        assert row["map_y"] == pytest.approx(NORTH - PIXEL * row["y"], abs=0.02)
        polygon = shapely.geometry.shape(feature["geometry"])
        assert polygon.is_valid
        assert polygon.exterior.is_ccw
        assert EARTH_RADIUS * np.radians(polygon.centroid.x) == pytest.approx(WEST + PIXEL * row["x"], abs=0.05)


def test_a_scenes_geojson_is_read_back_as_its_mask(predict, tmp_path):
    for index in range(2):
        geotiff(tmp_path / f"images/{index}.tif", smooth_image(96, 120, index), left=500 * index)
    predict("--shapes", "geojson")
    assert_read_back_as_the_masks(tmp_path, 2)


def test_a_stacks_objects_have_their_page(predict, tmp_path):
    (tmp_path / "images").mkdir()
    tifffile.imwrite(
        tmp_path / "images/s.tif", np.stack([smooth_image(64, 80, seed) for seed in range(3)]), photometric="rgb"
    )
    assert "coco has no frames" in predict("--objects", "json", "--shapes", "coco")
    rows = json.loads((tmp_path / "out/objects.json").read_text())
    for number, mask in enumerate(tifffile.imread(tmp_path / "out/masks/s.tif")):
        assert sum(row["pixels"] for row in rows if row["frame"] == number) == np.count_nonzero(mask)
    assert all(0.33 < row["confidence"] <= 1 for row in rows)
