from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from devices import as_reference, assert_same_with_gradient, on_every_device, widest_float
from hypothesis import given
from hypothesis import strategies as st
from test_attention import LargestTensor

from segkit.ops import chunked_attention
from segkit.ops.cpu import winograd
from segkit.ops.cross_entropy import true_class_probability, upsampled_cross_entropy
from segkit.ops.dice import upsampled_dice
from segkit.ops.pooling import adaptive_average


@given(st.integers(1, 5), st.integers(1, 70), st.integers(1, 70), st.integers(1, 4), st.booleans(), st.integers(1, 600))
def test_winograd_is_a_convolution(batch, height, width, dilation, channels_last, tiles):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    shapes = (batch, 7, height, width), (6, 7, 3, 3)
    x, weight = (torch.randn(shape).to(memory_format=layout).requires_grad_() for shape in shapes)
    bias = torch.randn(6, requires_grad=True)
    expected = F.conv2d(x.double(), weight.double(), bias.double(), padding=dilation, dilation=dilation)
    with patch.multiple(winograd, TILES_A_STRIP=tiles, CHANNELS_A_GROUP=3):
        actual, cotangent = winograd.winograd_conv(x, weight, bias, dilation).mul_(1), torch.randn(expected.shape)
        results = [[y, *torch.autograd.grad(y, (x, weight, bias), cotangent.to(y.dtype))] for y in (actual, expected)]
    for own, wanted in zip(*results, strict=True):
        assert (own - wanted).norm() < 2e-5 * wanted.norm()


def test_scratch_memory_carries_nothing_between_calls_threads_or_modes():
    maps, weight = torch.randn(8, 1, 16, 37, 41), torch.randn(16, 16, 3, 3)

    def convolve(x):
        with torch.inference_mode():
            winograd.winograd_conv(x * torch.nan, weight, None, 2)
        return winograd.winograd_conv(x, weight, None, 2)

    with ThreadPoolExecutor(4) as pool:
        actual = torch.cat(list(pool.map(convolve, maps)))
    torch.testing.assert_close(actual, F.conv2d(maps[:, 0], weight, padding=2, dilation=2), atol=2e-3, rtol=0)


def on(device, reference):
    return reference.detach().to(widest_float(device)).to(device).requires_grad_(reference.requires_grad)


sides = st.tuples(st.integers(1, 20), st.integers(1, 300))


@on_every_device
@given(sides, sides, st.integers(2, 40), st.booleans())
def test_cross_entropy_in_patches_is_torchs(device, rows, columns, classes, align_corners):
    logits = (3 * torch.randn(3, classes, rows[0], columns[0], dtype=torch.float64)).requires_grad_()
    target = torch.randint(classes, (3, rows[1], columns[1]), dtype=torch.uint8)
    target[torch.rand(target.shape) < 0.2] = 255
    weights = torch.rand(target.shape, dtype=torch.float64) * (target != 255)
    full = F.interpolate(logits, target.shape[1:], mode="bilinear", align_corners=align_corners)
    losses = F.cross_entropy(full, target.long(), ignore_index=255, reduction="none")
    own = on(device, logits)
    actual = upsampled_cross_entropy(own, target.to(device), on(device, weights), align_corners)
    assert_same_with_gradient(actual, own, (losses * weights).sum(), logits)
    probability = true_class_probability(own, target.to(device), align_corners).cpu()
    torch.testing.assert_close(probability[target != 255], (-losses).exp()[target != 255].to(own.dtype))


@on_every_device
@given(sides, sides, st.integers(2, 40), st.booleans())
def test_dice_in_patches_is_smps(device, rows, columns, classes, align_corners):
    from segmentation_models_pytorch.losses import DiceLoss

    logits = (3 * torch.randn(3, classes, rows[0], columns[0], dtype=torch.float64)).requires_grad_()
    target = torch.randint(classes - 1, (3, rows[1], columns[1]), dtype=torch.uint8)  # the last class is absent
    target[torch.rand(target.shape) < 0.2] = 255
    full = F.interpolate(logits, target.shape[1:], mode="bilinear", align_corners=align_corners)
    expected = DiceLoss("multiclass", ignore_index=255)(full, target.long())
    own = on(device, logits)
    assert_same_with_gradient(upsampled_dice(own, target.to(device), align_corners), own, expected, logits)


@on_every_device
@pytest.mark.parametrize("elements", [1, 2000, 1 << 20])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)])
def test_attention_tells_large_energies_apart_in_chunks_of_any_size(monkeypatch, dtype, tolerance, elements, device):
    monkeypatch.setattr(chunked_attention, "chunk_elements", lambda device: elements)
    query, key, value, cotangent = (torch.randn(3, count, 16) for count in (301, 90, 90, 301))
    query[..., 0], key[..., 0], results = 24, 24, []  # every energy is near 288, where bf16 counts in twos
    for where in ((device, dtype), ("cpu", torch.float64)):
        q, k, v = (tensor.to(dtype).to(*where, copy=True).requires_grad_() for tensor in (query, key, value))
        y = (0.5 * q @ k.mT).softmax(-1) @ v if results else chunked_attention.chunked_attention(q, k, v, 0.5)
        results.append(as_reference([y, *torch.autograd.grad(y, [q, k, v], cotangent.to(dtype).to(*where))]))
    for actual, wanted in zip(*results, strict=True):
        assert (actual - wanted)[..., 1:].norm() < tolerance * wanted[..., 1:].norm()


@on_every_device
def test_the_losses_never_hold_full_size_logits(device):
    side = 32 if device == "cpu" else 192  # a GPU's patches are larger
    logits = torch.randn(2, 150, side, side, device=device, requires_grad=True)
    target = torch.zeros(2, 8 * side, 8 * side, dtype=torch.uint8, device=device)
    with LargestTensor() as largest:
        (upsampled_cross_entropy(logits, target, target + 1.0) + upsampled_dice(logits, target)).backward()
    assert logits.numel() <= largest.elements < 150 * target.numel() // 16


@on_every_device
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 7))
def test_pooling_by_matrices_is_torchs_adaptive_pooling(device, height, width, bins):
    x, cotangent = torch.randn(2, 3, height, width).double().requires_grad_(), torch.randn(2, 3, bins, bins + 1)
    own = on(device, x)
    actual = (adaptive_average(own, bins, bins + 1) * cotangent.to(device)).sum()
    assert_same_with_gradient(actual, own, (F.adaptive_avg_pool2d(x, (bins, bins + 1)) * cotangent).sum(), x)
