"""Requests to stop, held until the step is over and the run can be saved."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether SIGTERM or Ctrl-C has come, or the `torchrun` above has died."""
    signalled, launcher = threading.Event(), os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: signalled.set()) for number in numbers}
    try:
        yield lambda: signalled.is_set() or launcher not in (None, os.getppid())
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
