"""Work that releases the GIL, such as decoding, done ahead of its consumer."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """This process's share of the cores that it may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(usable // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def read_ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """The same items, each made on a thread while the one before it is used."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(iterator, 1))
        while arrived := coming.result():
            coming = pool.submit(list, islice(iterator, 1))
            yield from arrived


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Generator[R, None, None]:
    """`map` on threads, in order, holding only a few results at a time."""
    threads = threads or min(cores(), 8)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
