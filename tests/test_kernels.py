"""The Triton kernels against float64: on a GPU if there is one, and otherwise under Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from segkit.ops import criss_cross, cross_entropy

pytest.importorskip("triton")
pytestmark = pytest.mark.device
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def kernels_only(monkeypatch):
    for module in (criss_cross, cross_entropy):
        monkeypatch.setattr(module, "uses_triton", lambda tensor: True)
    monkeypatch.delattr(criss_cross, "criss_cross_weights")
    monkeypatch.delattr(cross_entropy, "_in_patches")


@pytest.mark.parametrize(
    ("shape", "depth", "channels", "sharpness", "dtype"),
    [
        ((1, 1, 1), 1, 1, 1, torch.float32),
        ((2, 3, 5), 4, 70, 1, torch.float32),
        ((1, 1, 67), 20, 8, 6, torch.float32),
        ((1, 35, 2), 16, 5, 6, torch.float32),
        ((1, 4, 3), 8, 64, 1, torch.float16),
    ],
)
def test_criss_cross(shape, depth, channels, sharpness, dtype):
    query, key = (sharpness * torch.randn(2, *shape, depth, device=DEVICE)).unbind()
    value, cotangent = torch.randn(2, *shape, channels, device=DEVICE, dtype=dtype).unbind()
    inputs = [tensor.requires_grad_() for tensor in (query, key, value)]
    q, k, v = (tensor.double().flatten(1, 2) for tensor in inputs)
    position = torch.arange(q.shape[1], device=DEVICE)
    row, column = position // shape[2], position % shape[2]
    in_cross = (row[:, None] == row) | (column[:, None] == column)
    expected = ((q @ k.mT).masked_fill(~in_cross, -torch.inf).softmax(-1) @ v).view(value.shape).to(dtype)
    actual = criss_cross.criss_cross_attention(*(tensor.permute(0, 3, 1, 2) for tensor in inputs)).permute(0, 2, 3, 1)
    tolerance = 1e-3 if dtype == torch.float32 else 1e-2
    results = [[y, *torch.autograd.grad(y, inputs, cotangent)] for y in (actual, expected)]
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("small", "large", "classes"),
    [((1, 1), (3, 19), 2), ((3, 2), (10, 23), 19), ((2, 3), (5, 7), 150), ((4, 5), (3, 2), 255)],
)
def test_upsampling_with_cross_entropy(small, large, classes, align_corners):
    logits = (30 * torch.randn(2, classes, *small, device=DEVICE)).requires_grad_()
    target = torch.randint(classes, (2, *large), dtype=torch.uint8, device=DEVICE)
    target[torch.rand(target.shape) < 0.2] = 255
    weights = torch.rand(target.shape, device=DEVICE) * (target != 255)
    full = F.interpolate(logits.double(), large, mode="bilinear", align_corners=align_corners)
    expected = (weights * F.cross_entropy(full, target.long(), ignore_index=255, reduction="none")).sum().float()
    actual = cross_entropy.upsampled_cross_entropy(logits, target, weights, align_corners)
    results = [[loss, *torch.autograd.grad(2 * loss, logits)] for loss in (actual, expected)]
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


def test_every_launch_compiles_for_ampere_and_hopper(tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    jobs = [
        subprocess.Popen([sys.executable, script, architecture], env=environment, stdout=subprocess.PIPE, text=True)
        for architecture in ("80", "90")
    ]
    for job in jobs:
        shared_bytes = [int(line.split()[1]) for line in job.communicate()[0].splitlines()]
        assert (job.returncode, len(shared_bytes)) == (0, 2 * 8 + 3)
        assert max(shared_bytes) <= 99 * 1024  # the least that a GPU of these generations gives a program
