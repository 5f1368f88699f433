"""An exported file, run by the manual's lines with no segkit, gives the mask of `predict`."""

import platform
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tifffile
from generated import save, smooth_image
from graphs import small_onnx
from scipy.special import softmax

import segkit
from segkit.core.bands import Bands
from segkit.inference.rescaling import Rescale

MANUAL = Path(__file__).parents[1] / "docs/deployment.md"
FOR_PHOTOS, FOR_OTHER_IMAGES = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[:2]
SAME_MASK = 0.9999 if platform.machine().lower() in ("x86_64", "amd64") else 0.99
"""The graph rounds a resized photo as OpenCV does on x86."""
SETTINGS = {
    "none": {},
    "enlarged": {"data": {"zoom": 1.15}},
    "shrunk": {"data": {"zoom": 0.25}},
    "windows": {"data": {"zoom": 2}, "test": {"window": [64, 96], "stride": [48, 40]}},
    "windows with no stride": {"test": {"window": 50}},
    "tiles": {"test": {"tile": [32, 48]}},
    "fit": {"test": {"fit": [64, 200]}},
    "scales and flip": {"test": {"scales": [0.75, 1.5], "flip": True, "window": 64}},
    "flip of a sided model": {"test": {"flip": True}, "augment": {"sided": True}},
    "aligned corners": {"data": {"zoom": 1.3}, "model": {"align_corners": True}, "test": {"window": 64}},
    "threshold": {"test": {"threshold": 0.8}},
    "stored rescale": {"test": {"rescale": 1.5, "fit": 32}},
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unchosen_scale(name):
    """`predict` would look at a much larger image, and might shrink it."""
    return Rescale(SETTINGS[name].get("test", {}).get("rescale", 1))


def run(lines):
    exec(lines, names := {})
    return names["mask"]


@pytest.mark.parametrize("name", SETTINGS)
def test_the_manuals_lines_give_predicts_mask(name):
    path = small_onnx("model.onnx", SETTINGS[name], classes=2 if name == "threshold" else 5, image_size=(60, 80))
    onnx.checker.check_model(path, full_check=True)
    image = smooth_image(171, 233)
    save(Path("photo.png"), image)
    expected = segkit.load(path).classes(image, unchosen_scale(name))
    assert (run(FOR_PHOTOS) == expected).mean() >= SAME_MASK
    if name not in ("none", "flip of a sided model"):  # the setting matters, or this would prove nothing
        plain = small_onnx("plain.onnx", classes=2 if name == "threshold" else 5)
        assert (segkit.load(plain).predict(image) == expected).mean() < 0.98


@pytest.mark.parametrize("name", SETTINGS)
def test_each_image_of_a_batch_gets_predicts_probabilities_at_any_size(name):
    """With floats, which are not rounded to bytes when they are resized."""
    path = small_onnx("model.onnx", SETTINGS[name], classes=2, bands=Bands.of_fractions(2), image_size=(60, 80))
    session, model = onnxruntime.InferenceSession(path), segkit.load(path)
    # Tiles start at 1.75 times either side of the usual size.
    for size in [(1, 1), (10, 90), (104, 139), (105, 106), (50, 140)]:
        images = np.stack([smooth_image(*size, seed)[..., :2] for seed in range(2)]) / np.float32(255)
        logits = session.run(["logits"], {"image": images.transpose(0, 3, 1, 2)})[0]
        expected = [model.probabilities(image, unchosen_scale(name)) for image in images]
        np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-4)


def test_a_grey_photo_needs_no_conversion():
    path, grey = small_onnx("model.onnx"), smooth_image(40, 50)[..., 0]
    mask = onnxruntime.InferenceSession(path).run(["mask"], {"image": grey[None, None] / np.float32(255)})[0][0]
    assert (mask == segkit.load(path).predict(grey)).mean() >= 0.999


@pytest.mark.parametrize("dtype", ["uint16", "float"])
def test_the_file_picks_and_scales_the_bands_itself(dtype):
    ranges = {"low": (500, 1000), "high": (1500, 3000), "full_scale": None, "peaks": (3000, 4000)}
    bands = Bands(numbers=(4, 2), stored_counts=(6,), dtype=dtype, is_color=False, **ranges)
    path = small_onnx("model.onnx", {"data": {"zoom": 1.5}}, bands=bands)
    pixels = np.dstack([smooth_image(50, 70, seed) for seed in (1, 2)]).astype(dtype) * 15
    pixels[20, 30] = 60_000  # beyond the limits
    if dtype == "float":
        pixels[5:9, 5:9, 0] = np.nan
        pixels[40, 40, 3] = np.inf
    tifffile.imwrite("scene.tif", pixels, photometric="minisblack", planarconfig="contig")
    mask, expected = run(FOR_OTHER_IMAGES), segkit.load(path).predict("scene.tif")
    assert (mask == expected).mean() >= 0.999
    assert (mask == 255).sum() == (17 if dtype == "float" else 0)
