"""Unwritten memory for results and temporaries."""

import math
import threading

import torch
from torch import Tensor

_thread_buffers = threading.local()


def empty_map(like: Tensor, channels: int | None = None) -> Tensor:
    """A channels-last feature map of the size of `like`, or with another number of channels."""
    batch, own_channels, height, width = like.shape
    shape = (batch, channels or own_channels, height, width)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def scratch(name: str, *shape: int) -> Tensor:
    """Float32, which is the caller's until this thread next asks for `name`. New memory would cost page faults."""
    buffers = vars(_thread_buffers)
    size = math.prod(shape)
    if name not in buffers or len(buffers[name]) < size:
        with torch.inference_mode(False):  # or training could not write to it afterwards
            buffers[name] = torch.empty(size, dtype=torch.float32, device="cpu")
    return buffers[name][:size].view(shape)
