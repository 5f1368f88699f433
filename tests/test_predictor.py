"""The Predictor against its protocols done the plain way, with whole logits."""

import io
import pickle
import sys

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from generated import HEADS, live_weights, save, smooth_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_attention import LargestTensor

import segkit
from segkit.core.errors import InputError
from segkit.inference import Predictor
from segkit.inference import predictor as predictor_module
from segkit.inference.networks.numpy_arrays import NumpyArrays
from segkit.inference.networks.torch import TorchArrays
from segkit.models.weights import load_weights


@torch.no_grad()
def plain_probabilities(model, image, sizes, flip=False, window=None, stride=None, tapered=False):
    total = []
    for height, width in sizes:
        for mirrored in (False, True)[: 1 + flip]:
            x = torch.from_numpy(cv2.resize(image, (width, height))).permute(2, 0, 1)[None] / 255
            x = x.flip(3) if mirrored else x
            tall, wide = min((window or [height])[0], height), min((window or [0, width])[1], width)
            ramps = [torch.minimum(torch.arange(n) + 1, n - torch.arange(n)) for n in (tall, wide)]
            weight = torch.outer(*ramps) if tapered else 1
            logits, cover = torch.zeros(1, model.classes, height, width), torch.zeros(height, width)
            for top in {min(top, height - tall) for top in range(0, height, stride[0] if stride else height)}:
                for left in {min(left, width - wide) for left in range(0, width, stride[1] if stride else width)}:
                    part = (..., slice(top, top + tall), slice(left, left + wide))
                    logits[part] += weight * model(x[part])
                    cover[part] += weight
            logits = F.interpolate(
                logits / cover, image.shape[:2], mode="bilinear", align_corners=model.config.align_corners
            )
            total.append((logits.flip(3) if mirrored else logits).softmax(1)[0])
    return torch.stack(total).mean(0).numpy()


class InNumpy:
    arrays = NumpyArrays()

    def __init__(self, network):
        self.network = network

    def __call__(self, images):
        return self.network(images).cpu().numpy()


def assert_same(predictor, image, expected):
    assert len(np.unique(expected.argmax(0))) > 1
    np.testing.assert_allclose(predictor.probabilities(image), expected, atol=2e-4)
    assert (predictor.predict(image) == expected.argmax(0)).mean() > 0.9995


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("protocol", "sizes"),
    [
        ({}, [(75, 131)]),
        ({"fit": (400, 100)}, [(100, 175)]),
        ({"scales": (0.5, 1.5), "flip": True}, [(38, 66), (113, 197)]),
        ({"window": (48, 40), "stride": (30, 11)}, [(75, 131)]),
        ({"window": (64, 64), "stride": (64, 43), "scales": (0.5, 1.25), "flip": True}, [(38, 66), (94, 164)]),
    ],
)
def test_protocols(tmp_path, protocol, sizes, align_corners):
    path, image = live_weights(tmp_path / "m.safetensors", align_corners=align_corners), smooth_image(75, 131)
    plain = {key: value for key, value in protocol.items() if key not in ("fit", "scales")}
    expected = plain_probabilities(load_weights(path)[0], image, sizes, **plain)
    predictor = segkit.load(path, precision="fp32", **protocol)
    predictor.network.arrays.band_elements = 1  # many bands
    assert_same(predictor, image, expected)
    assert_same(Predictor(InNumpy(predictor.network), predictor.spec), image, expected)


def test_strips_give_what_blending_the_whole_image_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(predictor_module, "ALWAYS_WHOLE", 0)
    monkeypatch.setattr("segkit.inference.tiling.PIXELS_A_BATCH", 1)
    path, image = live_weights(tmp_path / "m.safetensors", "danet", test={"tile": 64}), smooth_image(403, 290)
    expected = plain_probabilities(load_weights(path)[0], image, [(403, 290)], False, (64, 64), (48, 48), tapered=True)
    predictor = segkit.load(path, precision="fp32")
    predictor.network.arrays.band_elements = 20_000
    assert_same(predictor, image, expected)
    with LargestTensor() as largest:
        predictor.predict(image)
    assert largest.elements < expected.size / 4


def test_paths_pil_images_and_arrays_agree(tmp_path):
    predictor, image = segkit.load(live_weights(tmp_path / "m.safetensors")), smooth_image(40, 60)
    expected = predictor.predict(image)
    path, reversed_view = save(tmp_path / "a.png", image), image[..., ::-1].copy()[..., ::-1]
    for form in (path, str(path), Image.fromarray(image), image / 255, image.astype(np.uint16) * 257, reversed_view):
        assert np.array_equal(predictor.predict(form), expected)
    assert predictor.predict(image[:1, :1]).shape == (1, 1)
    with pytest.raises(InputError, match="60 bands"):
        predictor.predict(image.transpose(2, 0, 1))


def test_tensors_files_and_lists_agree(tmp_path):
    predictor = segkit.load(live_weights(tmp_path / "m.safetensors"))
    image, other = smooth_image(40, 60), smooth_image(40, 60, seed=1)
    expected, path = [predictor.predict(image), predictor.predict(other)], save(tmp_path / "a.png", image)
    assert not np.array_equal(*expected)
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    with path.open("rb") as file:
        forms = [tensor, (tensor / 255).requires_grad_(), torch.from_numpy(image), file, file, path.read_bytes()]
        assert all(np.array_equal(mask, expected[0]) for mask in predictor.predict(forms))
    batch = np.stack([image, other])
    for several in ([path, other], iter([image, other]), batch, torch.from_numpy(batch).permute(0, 3, 1, 2)):
        masks = predictor.predict(several)
        assert isinstance(masks, list) and np.array_equal(masks, expected)
    assert predictor.predict([]) == []
    refused = {"learnt from": tensor / 64 - 2, "mode 'rb'": io.StringIO(), "cannot be read": io.BytesIO(b"no")}
    for message, form in {**refused, "is a NoneType": None}.items():
        with pytest.raises(InputError, match=message):
            predictor.predict(form)


def test_a_mask_is_an_array_that_shows_as_its_overlay(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", sys.modules.get("IPython"))
    predictor, image = segkit.load(live_weights(tmp_path / "m.safetensors")), smooth_image(320, 640)
    mask = predictor.predict(image)
    shown = np.array(Image.open(io.BytesIO(mask._repr_png_())))
    assert np.abs(shown[:320] - (image / 2 + np.array(predictor.labels.colors)[mask] / 2)).max() <= 1
    assert {type(value) for value in (mask == 1, mask + 1, pickle.loads(pickle.dumps(mask)))} == {np.ndarray}
    assert isinstance(mask.max(), np.uint8) and mask[:5]._repr_png_() is None


def test_bf16_agrees_on_a_trained_model(demo):
    scores = [segkit.evaluate(demo, device="cpu", precision=precision)["miou"] for precision in ("fp32", "bf16")]
    assert 0 < abs(scores[0] - scores[1]) < 0.003


MAPS = {
    "ccnet": ["pass 1", "pass 2"],
    "danet": ["position", "channel"],
    "nonlocal": ["non-local"],
    "se": ["channel gate"],
    "cbam": ["channel gate", "spatial gate"],
    "sca": [f"layer {layer} {kind} gate" for layer in (1, 2) for kind in ("channel", "spatial")],
}


@pytest.mark.parametrize("head", HEADS[1:])
def test_attention_is_shown_for_every_head_that_has_some(cli, tmp_path, head):
    model, image = live_weights(tmp_path / "m.safetensors", head), save(tmp_path / "a.png", smooth_image(40, 64))
    maps = segkit.load(model).attention(image, 50, 9).maps
    assert list(maps) == MAPS[head]
    assert {weights.shape for weights in maps.values()} <= {(5, 8), (16,)}
    if head == "ccnet":
        assert np.array_equal(maps["pass 1"] > 0, (np.arange(5)[:, None] == 1) | (np.arange(8) == 6))
    assert Image.open(cli("attention", model, image, "--at", 50, 9, "--out", tmp_path / "out").strip()).width >= 800


def test_attention_refusals(cli, tmp_path):
    model, image = live_weights(tmp_path / "m.safetensors", "fcn"), save(tmp_path / "a.png", smooth_image(40, 64))
    assert "X from 0 to 63" in cli("attention", model, image, "--at", 64, 0, "--out", tmp_path, status=2)
    assert "no attention to show" in cli("attention", model, image, "--at", 0, 0, "--out", tmp_path, status=2)


@given(st.integers(1, 255))
def test_best_class_is_argmax_with_ties_to_the_first(classes):
    scores = torch.randint(-5, 5, (classes, 4, 9)).float()
    expected = scores.numpy().argmax(0).tolist()
    assert NumpyArrays().best_class(scores.numpy()).tolist() == expected
    assert TorchArrays(scores.device).best_class(scores).tolist() == expected
