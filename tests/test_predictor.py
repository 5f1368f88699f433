"""The Predictor against its protocols done the plain way, with whole logits."""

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
from segkit.inference import predictor as predictor_module
from segkit.inference.networks import best_class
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
def test_protocols(tmp_path, monkeypatch, protocol, sizes, align_corners):
    monkeypatch.setattr("segkit.ops.upsampling.band_elements", lambda device: 1)  # many bands
    path, image = live_weights(tmp_path / "m.safetensors", align_corners=align_corners), smooth_image(75, 131)
    plain = {key: value for key, value in protocol.items() if key not in ("fit", "scales")}
    expected = plain_probabilities(load_weights(path)[0], image, sizes, **plain)
    assert_same(segkit.load(path, precision="fp32", **protocol), image, expected)


def test_strips_give_what_blending_the_whole_image_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(predictor_module, "ALWAYS_WHOLE", 0)
    monkeypatch.setattr("segkit.ops.upsampling.band_elements", lambda device: 20_000)
    monkeypatch.setattr("segkit.inference.view.PIXELS_A_BATCH", 1)
    path, image = live_weights(tmp_path / "m.safetensors", "danet", test={"tile": 64}), smooth_image(403, 290)
    expected = plain_probabilities(load_weights(path)[0], image, [(403, 290)], False, (64, 64), (48, 48), tapered=True)
    predictor = segkit.load(path, precision="fp32")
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
    with pytest.raises(InputError, match=r"\[H,W,3\]"):
        predictor.predict(image.transpose(2, 0, 1))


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
    assert best_class(scores.clone()).tolist() == scores.numpy().argmax(0).tolist()
