"""Ending Python code that takes too long. A signal would do that only in the main thread, and not on Windows."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LOOKS = 0.1
SECONDS_TO_UNWIND = 5
"""After this it is raised again. Python drops an exception that arrives in a finaliser."""


class OutOfTime(BaseException):
    """Not an `Exception`, which torch's exporter would catch to try another way."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise OutOfTime in this thread. It counts the process's CPU time, so that a busy machine changes nothing."""
    thread = ctypes.c_ulong(threading.get_ident())
    finished = threading.Event()

    def watch(deadline: float) -> None:
        while not finished.wait(SECONDS_BETWEEN_LOOKS):
            if time.process_time() > deadline:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(OutOfTime))
                deadline += SECONDS_TO_UNWIND

    watcher = threading.Thread(target=watch, args=[time.process_time() + seconds], daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
