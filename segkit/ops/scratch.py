"""Memory that the CPU's fast paths use again from call to call, because a fresh page costs more than filling it."""

import math
import threading

import torch
from torch import Tensor

_buffers = threading.local()


def scratch(name: str, *shape: int) -> Tensor:
    """Unwritten float32, which is the caller's until this thread next asks for `name`."""
    buffers, size = vars(_buffers), math.prod(shape)
    if name not in buffers or len(buffers[name]) < size:
        with torch.inference_mode(False):  # or training could not write to it afterwards
            buffers[name] = torch.empty(size, dtype=torch.float32, device="cpu")
    return buffers[name][:size].view(shape)
