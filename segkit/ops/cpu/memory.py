"""Memory in huge pages. Getting a new 4 KB page from the kernel costs more than filling it; a 2 MB page does not.

torch asks for huge pages only under THP_MEM_ALLOC_ENABLE=1, which is process-wide, and so not a library's to set.
"""

import math
import mmap
import threading
from contextlib import suppress

import torch
from torch import Tensor

MIN_MAPPED_BYTES = 4 << 20
"""Two huge pages. Smaller tensors come from torch."""

_thread_buffers = threading.local()


def empty(dtype: torch.dtype, *shape: int) -> Tensor:
    """`torch.empty` on the CPU. On Linux a large tensor gets huge pages of its own, which are freed with it."""
    size = math.prod(shape) * dtype.itemsize
    if size < MIN_MAPPED_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.empty(shape, dtype=dtype, device="cpu")
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"{size:,} bytes") from error
    with suppress(OSError):  # a kernel built without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    # Detached, because autograd lets nobody change a view in place once a custom Function has returned it.
    return torch.frombuffer(pages, dtype=dtype).view(shape).detach()


def empty_map(like: Tensor, channels: int | None = None) -> Tensor:
    """An unwritten channels-last feature map of the size of `like`, or with another number of channels."""
    batch, own_channels, height, width = like.shape
    return empty(like.dtype, batch, height, width, channels or own_channels).permute(0, 3, 1, 2).detach()


def scratch(name: str, *shape: int) -> Tensor:
    """Unwritten float32, which is the caller's until this thread next asks for `name`."""
    buffers = vars(_thread_buffers)
    size = math.prod(shape)
    if name not in buffers or len(buffers[name]) < size:
        with torch.inference_mode(False):  # or training could not write to it afterwards
            buffers[name] = empty(torch.float32, size)
    return buffers[name][:size].view(shape)
