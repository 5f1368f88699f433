"""`segkit predict` on stacks and georeferenced scenes, against tifffile's and rasterio's reading of the results."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import torch
from generated import live_model, save, smooth_image, with_labels
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_geotiff import UTM, write_geotiff

import segkit
from segkit.core.interpolation import spans
from segkit.core.labels import LabelSpace
from segkit.core.resize import resize_mask
from segkit.inference import scenes
from segkit.inference.pictures import FrameOverlays
from segkit.inference.predictor import Predictor
from segkit.io.geotiff import GeoTiffSink
from segkit.models.weights import save_weights

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

COLORS, IDS = np.array([(9, 9, 9), (255, 0, 0), (0, 0, 200)]), np.array([7, 255, 26])
EVERYTHING = ("--color", "--raw-ids", "--confidence", "--areas", "json")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    network, card = live_model(classes=3)
    path = tmp_path_factory.mktemp("model") / "m.safetensors"
    save_weights(path, network, with_labels(card, LabelSpace.of("abc", COLORS.tolist(), IDS.tolist())))
    return path


@pytest.fixture
def predict(cli, model, tmp_path, monkeypatch):
    """Runs `predict` from in/ to in/out/, and returns its messages."""
    (tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path / "in")

    def run(*options, status=0):
        cli("predict", model, ".", "--out", "out", *options, status=status)
        return cli.messages

    return run


def write_stack(path):
    pages = np.array([smooth_image(40, 56, seed) for seed in range(3)])
    tifffile.imwrite(path, pages, photometric="rgb")
    return pages


def write_scene(path):
    pixels = smooth_image(300, 70).clip(1)
    pixels[:20] = 0
    write_geotiff(path, pixels, nodata=0)


def areas():
    return json.loads(Path("out/areas.json").read_text())


def test_a_stack_gives_stacks(predict, model):
    pages = write_stack("a.tif")
    predict(*EVERYTHING)
    masks, confidences = map(np.array, zip(*map(segkit.load(model).predict_with_confidence, pages), strict=True))
    assert len(np.unique(masks)) > 1
    for kind, expected in {
        "masks": masks,
        "colors": COLORS[masks],
        "ids": IDS[masks],
        "confidence": confidences,
    }.items():
        assert np.array_equal(tifffile.imread(f"out/{kind}/a.tif"), expected), kind
    assert np.abs(tifffile.imread("out/overlays/a.tif") - (pages + COLORS[masks]) / 2).max() <= 0.5
    assert np.array_equal(Image.open("out/masks/a.tif").convert("RGB"), COLORS[masks[0]])
    expected = [(page, int((masks[page] == index).sum())) for page in range(3) for index in range(3)]
    assert [(row["frame"], row["pixels"]) for row in areas()] == expected


def test_a_scene_gives_results_on_its_grid(predict, model, tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "OVERLAY_SIDE", 150)
    write_scene("a.tif")
    assert "no class" not in predict(*EVERYTHING)
    mask, confidence = segkit.load(model).predict_with_confidence("a.tif")
    assert (mask[:20] == 255).all() and (mask[20:] < 3).all()
    known = np.minimum(mask, 3)
    colors, ids = np.vstack([COLORS, [255] * 3])[known], np.append(IDS, 254)[known]
    results = {"masks": (mask, 255), "colors": (colors, None), "ids": (ids, 254), "confidence": (confidence, 0)}
    for kind, (expected, nodata) in results.items():
        with rasterio.open(f"out/{kind}/a.tif") as file:
            assert (file.crs, file.transform, file.nodata) == (UTM["crs"], UTM["transform"], nodata)
            assert np.array_equal(file.read().transpose(1, 2, 0).squeeze(), expected), kind
    with rasterio.open("out/masks/a.tif") as file:
        assert (file.colormap(1)[1], file.profile["tiled"]) == ((255, 0, 0, 255), True)
    assert [row["pixels"] for row in areas()] == np.bincount(mask[20:].ravel(), minlength=3).tolist()
    assert sum(row["share"] for row in areas()) == pytest.approx(1, abs=1e-5)
    halved = ((tifffile.imread("a.tif") + colors) / 2).reshape(150, 2, 35, 2, 3).mean((1, 3))
    assert np.median(np.abs(np.array(Image.open("out/overlays/a.jpg"))[:150] - halved)) < 8
    assert len(list(tmp_path.glob("in/out/*/*"))) == 5


def correct_stack(path):
    with tifffile.TiffFile(path) as tiff:
        pages, first = tiff.asarray(), tiff.pages.first
        tags = {"description": first.description, "colormap": first.colormap}
    tifffile.imwrite(path, pages, photometric="palette", metadata=None, **tags)
    yield  # saved again, with the same pixels
    pages[-1] = np.arange(56) // 28
    tifffile.imwrite(path, pages, photometric="palette", metadata=None, **tags)
    yield


def correct_scene(path):
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    yield
    with rasterio.open(path, "r+") as file:
        file.write(np.ones((300, 70), np.uint8), 1)
    yield


@pytest.mark.parametrize(
    ("write", "correct", "last_areas"),
    [(write_stack, correct_stack, [40 * 28, 40 * 28, 0]), (write_scene, correct_scene, [0, 300 * 70, 0])],
)
def test_finished_corrected_and_foreign_files_are_kept(predict, tmp_path, write, correct, last_areas):
    write("a.tif")
    predict()
    mask = tmp_path / "in/out/masks/a.tif"
    edits = correct(mask)
    next(edits)
    said = predict()
    assert "1 of 1 images were already finished" in said and "changed" not in said
    before = mask.read_bytes()
    predict("--flip")
    assert mask.read_bytes() != before
    next(edits)
    corrected = mask.read_bytes()
    assert "a.tif was changed" in predict("--areas", "json")
    assert (mask.read_bytes(), [row["pixels"] for row in areas()[-3:]]) == (corrected, last_areas)
    tifffile.imwrite(mask, np.zeros((4, 4), np.uint8))
    assert "a.tif exists and is not marked" in predict(status=2)
    assert tifffile.imread(mask).shape == (4, 4)


def test_a_scene_that_is_moved_by_its_world_file_is_redone(predict, tmp_path):
    tifffile.imwrite("a.tif", smooth_image(30, 30))
    predict()
    for left in (100, 500):
        (tmp_path / "in/a.tfw").write_text(f"2\n0\n0\n-2\n{left + 1}\n199\n")
        assert "Outdated" in predict()  # the PNG from before it had a place
        with rasterio.open("out/masks/a.tif") as file:
            assert file.bounds.left == left


def test_an_interrupted_scene_leaves_nothing(predict, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_scene("a.tif")
    monkeypatch.setattr(GeoTiffSink, "write_window", interrupt)
    predict(*EVERYTHING, status=130)
    assert list(tmp_path.glob("in/out/*/*")) == []


def test_images_that_do_not_fit_are_named_with_a_remedy_that_works(predict, model, tmp_path):
    photo = smooth_image(40, 56)
    deep = np.dstack([np.zeros((40, 56, 5)), photo]).astype(np.uint16) * 16
    tifffile.imwrite("bands.tif", deep, photometric="minisblack", planarconfig="contig")
    write_geotiff("scene.tif", deep)
    save(tmp_path / "in/photo.png", photo)
    said = predict(status=2)
    assert ("bands.tif has" in said, "scene.tif has" in said, "whole copy" in said) == (True, True, False)
    assert [path.name for path in tmp_path.glob("in/out/masks/*")] == ["photo.png"]
    (tmp_path / "in/photo.png").unlink()
    predict("--bands", "6,7,8", "--value-range", "0,4080")
    expected = segkit.load(model).predict(photo)
    assert np.array_equal(Image.open("out/masks/bands.png"), expected)
    assert np.array_equal(tifffile.imread("out/masks/scene.tif"), expected)


def test_the_scale_is_chosen_once_on_the_middle_page_and_is_told(predict, monkeypatch):
    pages = write_stack("a.tif")
    reasons, choose = [], Predictor.choose_rescale

    def with_a_reason(self, image):
        assert np.array_equal(image.pixels, pages[1])
        reasons.append(f"Choice {len(reasons) + 1}.")
        return type(choose(self, image))(0.5, reasons[-1])

    monkeypatch.setattr(Predictor, "choose_rescale", with_a_reason)
    assert "a.tif: Choice 1." in predict()


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 40), st.integers(1, 90))
def test_windows_make_the_overlays_mask(height, width, rows_at_once, columns_at_once):
    mask = np.random.default_rng(0).integers(0, 255, (height, width), np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scenes, "OVERLAY_SIDE", 25)
        small = scenes._SmallMask(mask.shape)
    for columns in spans(width, columns_at_once):
        for rows in spans(height, rows_at_once):
            small.write_window(rows, columns, mask[rows, columns])
    assert np.array_equal(small.values, resize_mask(mask, small.values.shape))


def test_a_frames_legend_lists_the_largest_of_many_classes_at_its_bottom():
    labels = LabelSpace.of([f"class number {index}" for index in range(150)])
    mask = np.full((240, 320), 140, np.uint8)
    drawn = FrameOverlays(labels, "").draw(np.zeros((240, 320, 3), np.uint8), mask)
    color = np.array(labels.colors[140])
    assert np.abs(drawn[:200] - color / 2).max() <= 0.5
    assert np.abs(drawn[200:] - (0.7 * color + 0.3 * color / 2)).max(2).min() <= 1
