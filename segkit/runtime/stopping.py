"""Requests to stop, held until the work so far can be saved."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether SIGTERM or Ctrl-C has come, or the `torchrun` above has died.

    After that, Ctrl-C ends the program at once, without saving. In a notebook it ends only the cell.
    """
    signalled = threading.Event()
    launcher = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def request_stop(*_: object) -> None:
        signalled.set()
        # The system's own action works even where Python is stuck in a library.
        signal.signal(signal.SIGINT, signal.default_int_handler if "ipykernel" in sys.modules else signal.SIG_DFL)

    previous = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield lambda: signalled.is_set() or launcher not in (None, os.getppid())
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
