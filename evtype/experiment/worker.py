"""A child process that does one job after another, so that it imports torch only once.

It is loky's, since multiprocessing would run the user's script again. Each worker is a pool of
its own, since a crash breaks a whole pool.
"""

import os
import re
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

lazy from loky import BrokenProcessPool, ProcessPoolExecutor
lazy from loky.backend import get_context

from evtype.errors import EvtypeError, explained
from evtype.progress import Progress
from evtype.startup import spare_the_collector

# In a worker, its end of the pipe to the parent. Progress goes up it, and "stop" comes down.
_parent: Any = None


class Worker:
    def __init__(self, threads: int) -> None:
        self._threads, self._held = threads, ExitStack()
        self._pool: Any = None

    def _start(self) -> None:
        context = get_context("loky")
        self._pipe, other_end = map(self._held.enter_context, context.Pipe())
        environment = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(self._threads))
        environment["PYTHONSAFEPATH"] = "1"  # A user's random.py must not stand in for Python's.
        self._pool = ProcessPoolExecutor(
            1, context=context, initializer=_set_up, initargs=(other_end,), env=environment
        )
        self._held.callback(self._pool.shutdown, kill_workers=True)

    def do(
        self, job: Callable[[Progress], object], progress: Progress, must_stop: Callable[[], object]
    ) -> Any:
        """What the job returns, or its error's message. After a crash there is a new process."""
        if self._pool is None:
            self._start()
        try:
            future, was_told = self._pool.submit(_attempt, job), False
            while not future.done() or self._pipe.poll():
                if must_stop() and not was_told:
                    self._pipe.send("stop")
                    was_told = True
                if self._pipe.poll(0.02):
                    progress(*self._pipe.recv())
            return future.result()
        except BrokenProcessPool as crash:
            self.close()
            code = re.search(r"exit codes of the workers are \{(.+)\}", str(crash))
            return f"The process ended with {code[1] if code else 'a crash'}."

    def close(self) -> None:
        self._pool = None
        self._held.close()


def _set_up(parent: Any) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which answers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for stream in (1, 2):  # What libraries print would garble the parent's progress bars.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    spare_the_collector()
    threading.Thread(target=_listen, daemon=True).start()


def _listen() -> None:
    with suppress(EOFError, OSError):
        while _parent.recv():
            signal.raise_signal(signal.SIGTERM)  # Sent from outside, it would kill on Windows.
    os._exit(0)  # The parent was killed outright.


def _attempt(job: Callable[[Progress], object]) -> Any:
    try:
        with explained():
            return job(lambda *update: _parent.send(update))
    except (EvtypeError, KeyboardInterrupt) as error:
        return str(error)
    except Exception as bug:
        return f"{type(bug).__name__}: {bug}"
