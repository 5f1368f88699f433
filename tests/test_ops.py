import gc
import mmap
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from test_attention import LargestTensor

from segkit.ops import global_attention, memory, winograd
from segkit.ops.cross_entropy import true_class_probability, upsampled_cross_entropy
from segkit.ops.dice import upsampled_dice
from segkit.ops.memory import Pool, fresh


@given(st.integers(1, 5), st.integers(1, 70), st.integers(1, 70), st.integers(1, 4), st.booleans(), st.integers(1, 600))
def test_winograd_is_a_convolution_of_the_joined_maps(batch, height, width, dilation, channels_last, tiles):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    shapes = (batch, 5, height, width), (batch, 2, height, width), (6, 7, 3, 3)
    *parts, weight = (torch.randn(shape).to(memory_format=layout).requires_grad_() for shape in shapes)
    bias = torch.randn(6, requires_grad=True)
    expected = F.conv2d(
        torch.cat(parts, 1).double(), weight.double(), bias.double(), padding=dilation, dilation=dilation
    )
    with patch.multiple(winograd, TILES_A_BAND=tiles, CHANNELS_A_PIECE=3), patch.object(memory, "LEAST_MAPPED", 4096):
        actual, cotangent = winograd.winograd_conv(parts, weight, bias, dilation).mul_(1), torch.randn(expected.shape)
        results = [
            [y, *torch.autograd.grad(y, (*parts, weight, bias), cotangent.to(y.dtype))] for y in (actual, expected)
        ]
    for own, wanted in zip(*results, strict=True):
        assert (own - wanted).norm() < 2e-5 * wanted.norm()


def test_scratch_memory_carries_nothing_between_calls_threads_or_modes():
    maps, weight = torch.randn(8, 1, 16, 37, 41), torch.randn(16, 16, 3, 3)

    def convolve(x):
        with torch.inference_mode():
            winograd.winograd_conv([x * torch.nan], weight, None, 2)
        return winograd.winograd_conv([x], weight, None, 2)

    with ThreadPoolExecutor(4) as pool:
        actual = torch.cat(list(pool.map(convolve, maps)))
    torch.testing.assert_close(actual, F.conv2d(maps[:, 0], weight, padding=2, dilation=2), atol=2e-3, rtol=0)


def test_a_large_result_outlives_its_name_and_is_private_to_a_forked_child():
    tail = fresh(torch.empty(0, dtype=torch.float64), 3, 500_000).fill_(7)[2, -2:]
    gc.collect()
    if (child := os.fork()) == 0:
        tail.numpy()[:] = 0
        os._exit(0)
    os.waitpid(child, 0)
    assert (tail.tolist(), tail.dtype) == ([7, 7], torch.float64)
    with pytest.raises((MemoryError, RuntimeError), match=r"bytes"):
        fresh(tail, 1 << 57)


@pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="only Linux has results outside the heap")
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=3, max_size=30))
def test_a_pool_never_lends_pages_twice_nor_grows_past_the_peak_nor_outlives_its_owner(requests):
    pool, held, peak = Pool(), {}, 0
    with patch.object(memory, "LEAST_MAPPED", 1), pool.serving():
        for number, (pages, drops_the_oldest) in enumerate(requests):
            if drops_the_oldest and held:
                del held[min(held)]
            held[number] = fresh(torch.empty(0), pages, 1024).fill_(number)[1:]  # a view keeps the pages too
            in_use = sum(view.untyped_storage().nbytes() for view in held.values())
            peak = max(peak, in_use)
            assert in_use + sum(map(len, pool.idle)) <= peak
            assert all((view == value).all() for value, view in held.items())
        kept = fresh(torch.empty(0), 1024)
    held.clear()
    idle = [weakref.ref(pages) for pages in pool.idle]
    del pool
    assert {pages() for pages in idle} == {None}
    assert kept.fill_(1).sum() == 1024


sides = st.tuples(st.integers(1, 20), st.integers(1, 300))


@given(sides, sides, st.integers(2, 40), st.booleans())
def test_banded_cross_entropy_is_torchs(rows, columns, classes, align_corners):
    logits = (3 * torch.randn(3, classes, rows[0], columns[0], dtype=torch.float64)).requires_grad_()
    target = torch.randint(classes, (3, rows[1], columns[1]), dtype=torch.uint8)
    target[torch.rand(target.shape) < 0.2] = 255
    weights = torch.rand(target.shape, dtype=torch.float64) * (target != 255)
    full = F.interpolate(logits, target.shape[1:], mode="bilinear", align_corners=align_corners)
    losses = F.cross_entropy(full, target.long(), ignore_index=255, reduction="none")
    expected, actual = (losses * weights).sum(), upsampled_cross_entropy(logits, target, weights, align_corners)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(2 * loss, logits) for loss in (actual, expected)))
    probability = true_class_probability(logits, target, align_corners)
    torch.testing.assert_close(probability[target != 255], (-losses).exp()[target != 255])


@given(sides, sides, st.integers(2, 40), st.booleans())
def test_dice_in_patches_is_smps(rows, columns, classes, align_corners):
    from segmentation_models_pytorch.losses import DiceLoss

    logits = (3 * torch.randn(3, classes, rows[0], columns[0], dtype=torch.float64)).requires_grad_()
    target = torch.randint(classes - 1, (3, rows[1], columns[1]), dtype=torch.uint8)  # the last class is absent
    target[torch.rand(target.shape) < 0.2] = 255
    full = F.interpolate(logits, target.shape[1:], mode="bilinear", align_corners=align_corners)
    expected = DiceLoss("multiclass", ignore_index=255)(full, target.long())
    actual = upsampled_dice(logits, target, align_corners)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(2 * loss, logits) for loss in (actual, expected)))


@pytest.mark.parametrize("band_elements", [1, 2000, 1 << 20])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)])
def test_attention_tells_large_energies_apart_in_bands_of_any_size(monkeypatch, dtype, tolerance, band_elements):
    monkeypatch.setattr(global_attention, "band_elements", lambda device: band_elements)
    query, key, value, cotangent = (torch.randn(3, count, 16) for count in (301, 90, 90, 301))
    query[..., 0], key[..., 0], results = 24, 24, []  # every energy is near 288, where bf16 counts in twos
    for own in (dtype, torch.float64):
        q, k, v = (tensor.to(dtype).to(own).requires_grad_() for tensor in (query.clone(), key.clone(), value.clone()))
        y = (0.5 * q @ k.mT).softmax(-1) @ v if results else global_attention.softmax_attention(q, k, v, 0.5)
        results.append([y, *torch.autograd.grad(y, [q, k, v], cotangent.to(dtype).to(own))])
    for actual, wanted in zip(*results, strict=True):
        assert (actual - wanted)[..., 1:].norm() < tolerance * wanted[..., 1:].norm()


def test_the_losses_never_hold_full_size_logits():
    logits, target = torch.randn(2, 150, 32, 32, requires_grad=True), torch.zeros(2, 256, 256, dtype=torch.uint8)
    with LargestTensor() as largest:
        (upsampled_cross_entropy(logits, target, torch.ones(target.shape)) + upsampled_dice(logits, target)).backward()
    assert logits.numel() <= largest.elements < 150 * target.numel() // 16
