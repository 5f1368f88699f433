"""Leaving mixed precision, for the sums and softmaxes that 16 bits would spoil."""

import torch
from torch import Tensor


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> torch.autocast:
    """Turns autocast off on the tensor's device."""
    device_type = "cpu" if tensor.is_meta else tensor.device.type  # the meta device has no autocast
    return torch.autocast(device_type, enabled=False)
