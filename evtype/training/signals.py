"""Turn signals into requests to save or to stop, which the work meets between two steps."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


class Stopped(KeyboardInterrupt):
    """Work was stopped on request, after saving."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@dataclass
class Requests:
    stop: int = 0  # The number of the first signal that asked for it.
    save: bool = False  # Whoever saves clears it.


def _requeueing_handlers() -> dict[int, Callable[[int, None], object]]:
    """What submitit has set up to requeue this process's Slurm job, by default on SIGUSR2."""
    return {
        number: handler
        for number in signal.valid_signals()
        if callable(handler := signal.getsignal(number))
        and getattr(handler, "__name__", None) == "checkpoint_and_try_requeue"
    }


@contextmanager
def stop_requests() -> Iterator[Requests]:
    """Ctrl-C and SIGTERM ask to stop.

    In a submitit job SIGTERM only warns of pre-emption, so it asks to save. The signal that
    submitit waits for asks to stop, and reaches submitit once the work has stopped.
    """
    requests, received = Requests(), set()
    requeueing = _requeueing_handlers()

    def note(number: int, _: FrameType | None) -> None:
        received.add(number)
        if requeueing and number == signal.SIGTERM and number not in requeueing:
            requests.save = True
        else:
            requests.stop = requests.stop or number

    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        n: signal.signal(n, note) for n in {signal.SIGINT, signal.SIGTERM, *requeueing} if is_main
    }
    try:
        yield requests
    finally:
        try:
            # Before its handler is back in place, or a repeated signal would requeue twice.
            for number in received & requeueing.keys():
                requeueing[number](number, None)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
