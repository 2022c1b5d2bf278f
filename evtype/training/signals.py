"""Turn Ctrl-C and SIGTERM into a request to stop, so that work can be saved first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """Work was stopped on request, after saving."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that gains the number of each signal received."""
    received: list[int] = []
    # Python lets only the main thread handle signals.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def ignore_stop_signals(_worker: int) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
