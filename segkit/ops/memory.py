"""Memory for the CPU's fast paths. A new page of 4 KB costs more than filling it, and the C heap keeps its holes."""

import math
import mmap
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch
from torch import Tensor

from segkit.ops.hardware import is_recorded

LEAST_MAPPED = 4 << 20
"""In bytes: two huge pages."""

_buffers = threading.local()


class Pool:
    """Keeps the pages of freed results for later ones. It never holds more than was once in use at the same time."""

    def __init__(self) -> None:
        self.idle: list[mmap.mmap] = []

    @contextmanager
    def serving(self) -> Iterator[None]:
        token = _pool.set(self)
        try:
            yield
        finally:
            _pool.reset(token)

    def lend(self, size: int) -> memoryview:
        pages = next((pages for pages in reversed(self.idle) if len(pages) == size), None)
        if pages is None:
            released = 0
            while self.idle and released < size:
                released += len(self.idle.pop(0))
            pages = _map(size)
        else:
            self.idle.remove(pages)
        loan = memoryview(pages)
        weakref.finalize(loan, _give_back, weakref.ref(self), pages)
        return loan


def _give_back(lender: weakref.ref[Pool], pages: mmap.mmap) -> None:
    """A result may outlive its pool, and must not keep the idle pages alive."""
    if pool := lender():
        pool.idle.append(pages)


_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)


def _map(size: int) -> mmap.mmap:
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"{size:,} bytes") from error
    with suppress(OSError):  # a kernel built without them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def fresh(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty`, for a result. On Linux a large one lies in huge pages of its own, outside the heap."""
    size = math.prod(shape) * like.element_size()
    if is_recorded() or not (like.is_cpu and size >= LEAST_MAPPED and hasattr(mmap, "MADV_HUGEPAGE")):
        return like.new_empty(shape)
    values = torch.frombuffer(pool.lend(size) if (pool := _pool.get()) else _map(size), dtype=like.dtype)
    return values.view(shape).detach()  # autograd would not let a caller change a Function's view in place


def scratch(name: str, *shape: int) -> Tensor:
    """Unwritten float32, which is the caller's until this thread next asks for `name`."""
    buffers, size = vars(_buffers), math.prod(shape)
    if name not in buffers or len(buffers[name]) < size:
        with torch.inference_mode(False):  # or training could not write to it afterwards
            buffers[name] = fresh(torch.empty(0, dtype=torch.float32, device="cpu"), size)
    return buffers[name][:size].view(shape)
