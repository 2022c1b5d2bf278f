"""A child process that does one job after another, so that it imports torch only once.

multiprocessing would import the user's script again, and its workers outlive a killed parent.
"""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from evtype.errors import EvtypeError, memory_explained
from evtype.progress import Progress
from evtype.startup import spare_the_collector


@dataclass
class Worker:
    """`function`, as "module:name", gets one line of text and a `Progress`."""

    function: str
    threads: int
    _process: subprocess.Popen[str] | None = None
    _held: ExitStack = field(default_factory=ExitStack)
    _is_stopping: bool = False

    def _start(self) -> subprocess.Popen[str]:
        # The child imports the very package that this process did, and nothing from its folder.
        environment = {
            **os.environ,
            **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(self.threads)),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        self._log = self._held.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self.function],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=environment,
            start_new_session=True,
        )
        return self._held.enter_context(process)

    def do(self, job: str, progress: Progress) -> str | None:
        """The job's error message, or None. After a crash the next job gets a new process."""
        self._process = process = self._process or self._start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(job, file=process.stdin, flush=True)
        for message in map(json.loads, process.stdout):
            if not isinstance(message, list):
                return message
            progress(*message)
        code = process.wait()
        self._log.seek(0)
        last_words = self._log.read().strip().splitlines()[-1:] if code > 0 else []
        self.close()
        return last_words[0] if last_words else f"The process ended with code {code}."

    def ask_to_stop(self) -> None:
        if (process := self._process) and not self._is_stopping:
            self._is_stopping = True
            process.terminate()

    def close(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._held.close()


def serve(function: str) -> None:
    """Jobs come on standard input. Progress, and then each outcome, go to standard output."""
    spare_the_collector()
    # Whatever a library prints must not be taken for a message.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    jobs: SimpleQueue[str] = SimpleQueue()

    def listen() -> None:
        for line in os.fdopen(os.dup(0)):
            jobs.put(line)
        os._exit(0)  # The parent is done, or was killed outright.

    def send(message: object) -> None:
        print(json.dumps(message), file=channel, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    do = pkgutil.resolve_name(function)
    while True:
        try:
            with memory_explained():
                do(jobs.get(), lambda *update: send(update))
            send(None)
        except EvtypeError as error:
            send(str(error))


if __name__ == "__main__":
    serve(sys.argv[1])
