"""Deep images of many bands, through augmentation, the cache, the model, training and export."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
import torch
import torch.nn.functional as F
from generated import TINY, blocks, live_weights, save, smooth_image
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import segkit
from segkit.core.bands import Bands
from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.core.scaling import learn_bands
from segkit.core.value_stats import value_stats
from segkit.data.cache import SampleCache
from segkit.data.sample import Sample
from segkit.data.transforms import Augmentation
from segkit.io.windows import Window
from segkit.models.fine_tuning import initialise_from
from segkit.models.stems import kernels_for

ON_CPU = {"device": "cpu", "precision": "fp32"}
BANDS_LAST = {"photometric": "minisblack", "planarconfig": "contig"}


def scene(number, size=(48, 48)):
    """Five bands of 16 bits. The classes show only in the last, and only in its low byte."""
    rng = np.random.default_rng(number)
    mask = blocks(rng, [0, 1], size, side=16)
    pixels = rng.integers(5120, 5150, (*size, 5), np.uint16)
    pixels[..., 4] += mask * np.uint16(100)
    return pixels, mask


def config(*overrides):
    return segkit.load_config("custom", [*TINY, "data.zoom=1", *overrides])


@pytest.fixture(scope="module")
def five_bands(tmp_path_factory):
    root = tmp_path_factory.mktemp("five-bands")
    for number in range(10):
        pixels, mask = scene(number)
        save(root / f"data/masks/{number}.png", mask)
        (root / "data/images").mkdir(exist_ok=True)
        tifffile.imwrite(root / f"data/images/{number}.tif", pixels, **BANDS_LAST)
    settings = config(f"data.root={root}/data", "model.head=fcn", "train.steps=50", "train.lr=2e-3", "train.ema=0")
    return segkit.train(settings, root / "run", **ON_CPU)


def test_classes_in_the_low_bits_of_band_five_are_learnt(five_bands):
    model, (pixels, mask) = segkit.load(five_bands, **ON_CPU), scene(99)
    assert (model.predict(pixels) == mask).mean() > 0.9
    assert (model.spec.bands.low, model.spec.bands.high) == ((5120,) * 5, (5149,) * 4 + (5249,))
    assert model.spec.image_size == (48, 48)
    assert "Shown: band 1 as red, 5120 to 5149" in (five_bands / "report.html").read_text()
    with pytest.raises(InputError, match="3 bands of uint8, and the model learnt from 5 bands of uint16"):
        model.predict(smooth_image(48, 48))
    with pytest.raises(InputError, match=r"\[H,W,bands\]"):
        model.predict(pixels.transpose(2, 0, 1))


def test_an_exported_file_takes_what_the_manual_says_and_int8_leaves_the_image_whole(five_bands, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    measured = segkit.export_onnx(five_bands, "model.onnx", int8=True)
    assert measured["miou_int8"] > measured["miou_fp32"] - 0.03
    graph = onnx.load("model.onnx").graph
    made_by = {output: node.op_type for node in graph.node for output in node.output}
    stem = next(node for node in graph.node if node.op_type == "Conv")
    assert made_by[stem.input[0]] != "DequantizeLinear" and "DequantizeLinear" in made_by.values()

    pixels, mask = scene(99)
    tifffile.imwrite("scene.tif", pixels, **BANDS_LAST)
    manual, names = (Path(__file__).parents[1] / "docs/deployment.md").read_text("utf-8"), {}
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    assert (names["mask"] == mask).mean() > 0.9
    assert (names["mask"] == segkit.load("model.onnx").predict("scene.tif")).mean() > 0.999


def test_a_model_of_photos_refuses_eleven_bits_until_it_is_told_their_range(tmp_path):
    weights, photo = live_weights(tmp_path / "m.safetensors"), smooth_image(40, 60)
    tifffile.imwrite(tmp_path / "scene.tif", photo.astype(np.uint16) * 8)
    with pytest.raises(InputError, match=r"scene\.tif has 3 bands of uint16.*--value-range"):
        segkit.load(weights).predict(tmp_path / "scene.tif")
    told = segkit.load(weights, value_range=(0, 2040))
    assert np.array_equal(told.predict(tmp_path / "scene.tif"), segkit.load(weights).predict(photo))


@given(st.integers(1, 17), st.integers(1, 17))
def test_an_adapted_stem_answers_grey_as_before_and_reads_every_band(learnt, bands):
    weight, grey = torch.randn(4, learnt, 3, 3, dtype=torch.float64), torch.rand(1, 1, 5, 5, dtype=torch.float64)
    adapted = kernels_for(weight, bands)
    expected = F.conv2d(grey.expand(1, learnt, 5, 5), weight)
    torch.testing.assert_close(F.conv2d(grey.expand(1, bands, 5, 5), adapted), expected, atol=1e-5, rtol=0)
    assert adapted.abs().sum((0, 2, 3)).min() > 0


@pytest.mark.parametrize(("head", "bands"), [("ccnet", 1), ("unet", 16)])
def test_imagenet_weights_are_adapted_after_they_are_loaded(tmp_path, head, bands):
    import timm

    published = timm.create_model("test_resnet").state_dict()
    torch.save(published, tmp_path / "imagenet.pth")
    model = segkit.build_model(
        "test_resnet", head, num_classes=2, num_bands=bands, pretrained=tmp_path / "imagenet.pth"
    )
    stem = next(layer for layer in model.encoder.modules() if isinstance(layer, nn.Conv2d))
    torch.testing.assert_close(stem.weight.sum(1), next(iter(published.values())).sum(1))
    assert model.eval()(torch.rand(1, bands, 32, 40)).shape == (1, 2, 32, 40)


def test_both_stems_of_a_transformer_are_adapted():
    model = segkit.build_model("test_vit", "fcn", num_classes=2, num_bands=5, output_stride=16, detail="full")
    assert model.eval()(torch.rand(1, 5, 32, 40)).shape == (1, 2, 32, 40)


def test_init_adapts_a_model_of_other_bands(five_bands, capsys):
    stored = segkit.load(five_bands).spec
    model = segkit.models.Segmenter(stored.architecture, 2, bands=2)
    initialise_from(model, stored.labels, five_bands / "best.safetensors")
    original, _ = segkit.models.weights.load_weights(five_bands / "best.safetensors")
    grey = torch.rand(1, 1, 32, 32)
    torch.testing.assert_close(
        model.eval()(grey.repeat(1, 2, 1, 1)), original(grey.repeat(1, 5, 1, 1)), atol=1e-3, rtol=0
    )
    assert "random weights" not in capsys.readouterr().err


RECORDED = []


class Recording(nn.Conv2d):
    def forward(self, images):
        RECORDED.append(images.detach())
        return super().forward(images)


@pytest.mark.parametrize("count", [1, 3, 6])
def test_a_users_module_gets_a_datasets_floats_unrounded(tmp_path, count):
    image, mask = torch.rand(count, 32, 32), np.tri(32, dtype=np.uint8)
    image[:, 0, 0] = torch.nan
    plain = config("augment.photometric=false", "augment.flip=false", "augment.scale=1", "train.steps=1")
    run = segkit.train(plain, tmp_path / "run", model=Recording(count, 2, 1), data=([(image, mask)],) * 2, **ON_CPU)
    trained_on = [inputs for inputs in RECORDED if inputs.shape == (2, count, 32, 32)][-1]
    assert torch.equal(trained_on[0], image.nan_to_num())
    assert np.sum(json.loads((run / "scores.json").read_text())["confusion"]) == 32 * 32 - 1


@pytest.mark.parametrize("count", [1, 3, 4, 16])
def test_only_colours_are_recoloured_and_nothing_is_clipped(count):
    ramp = np.linspace(0.3, 2, 32 * 32, dtype=np.float32).reshape(32, 32, 1)
    image = np.ascontiguousarray(np.dstack([ramp, ramp.transpose(1, 0, 2), ramp[::-1]] * 6)[..., :count])
    bands = learn_bands({"": value_stats(1000 * image)})
    augment = Augmentation(config("augment.flip=false", "augment.scale=1", "train.crop=40"), bands)
    likeness = []
    for seed in range(12):
        crop, mask = augment(image, np.zeros((32, 32), np.uint8), np.random.default_rng(seed))
        assert (crop.shape, crop.dtype, mask[-1, -1]) == ((40, 40, count), np.float32, 255)
        likeness += [np.corrcoef(crop[:32, :32, band].ravel(), image[..., band].ravel())[0, 1] for band in range(count)]
    assert (min(likeness) > 0.99999) == (count != 3)
    assert not np.array_equal(crop[:32, :32], image)


@pytest.mark.parametrize("window", [None, Window.whole((17, 19))])
def test_the_cache_keeps_every_bit(tmp_path, window):
    scenes, samples = [scene(number, (17, 19)) for number in range(3)], []
    for number, (pixels, mask) in enumerate(scenes):
        tifffile.imwrite(tmp_path / f"{number}.tif", pixels, **BANDS_LAST)
        files = tmp_path / f"{number}.tif", save(tmp_path / f"{number}.png", mask)
        samples.append(Sample(str(number), *files, window=window))
    bands = Bands.of_fractions(5).model_copy(update={"dtype": "uint16", "high": (8192,) * 5})
    cache = SampleCache(samples, {sample.key: (17, 19) for sample in samples}, LabelSpace.numbered(2), 10**6, bands)
    for index in (0, 1, 2) * 2:
        image, mask = cache[index]
        np.testing.assert_equal((image * 8192, mask), scenes[index])
    assert image.flags.aligned and not image.flags.writeable
