"""`on_every_device` runs a test with `device` set to the CPU, and to CUDA and MPS where they are present."""

import pytest
import torch

PRESENT = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.backends.mps.is_available()]


def on_every_device(test):
    return pytest.mark.device(pytest.mark.parametrize("device", PRESENT)(test))


def widest_float(device):
    """MPS has no float64. So references are always computed on the CPU."""
    return torch.float32 if device == "mps" else torch.float64


def as_reference(tensors):
    return [tensor.detach().cpu().double() for tensor in tensors]


@pytest.fixture(autouse=True)
def true_float32(monkeypatch):
    """Import this to turn off TF32, with which cuDNN's convolutions keep only 10 bits."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def assert_same_with_gradient(loss, given, expected, reference_input):
    """A loss of `given`, on any device, against one of `reference_input` in float64 on the CPU."""
    actual = as_reference([loss, *torch.autograd.grad(2 * loss, given)])
    wanted = as_reference([expected, *torch.autograd.grad(2 * expected, reference_input)])
    tolerance = 1e-7 if given.dtype == torch.float64 else 1e-3
    torch.testing.assert_close(actual, wanted, atol=tolerance, rtol=tolerance)
