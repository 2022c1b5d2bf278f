"""Train several runs side by side, each in a process of its own.

Small models gain more from a core each than from sharing cores, and a crash ends only one run.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue

import torch

from evtype.effects.partial.measure import under_knowledge
from evtype.errors import EvtypeError
from evtype.progress import Progress, silent
from evtype.scoring import score_readers
from evtype.settings import Settings
from evtype.tables import write_table
from evtype.training.machine import pick_device
from evtype.training.signals import Stopped, stop_requests
from evtype.workflows.config import AnyConfig, RunConfig
from evtype.workflows.train import train_config

SCORES = "scores.csv"
TEST_TASKS = 200


class Job(Settings):
    folder: Path
    config: AnyConfig
    device: str = "auto"
    save_every: float | None = None
    score: bool = False

    def __call__(self, progress: Progress = silent) -> None:
        run = train_config(
            self.folder, self.config, self.device, self.save_every, progress=progress
        )
        if self.score and not isinstance(self.config, RunConfig):
            tasks = self.config.stream("test", 1)
            write_table(
                under_knowledge(run.model(self.device), tasks, TEST_TASKS), self.folder / SCORES
            )
        elif self.score and isinstance(self.config, RunConfig):
            readers = {run.arm: run.reader(self.device)}
            scores = score_readers(readers, self.config.battery(), self.config.main_conditions)
            write_table(scores, self.folder / SCORES)


def worker_devices(device: str, n_jobs: int, workers: int | None = None) -> list[str]:
    """A device for each process: by default a process per core, or per GPU.

    Count finished jobs too, so that a resumed run gets the same threads and so the same bits.
    """
    if workers is not None and workers < 1:
        raise EvtypeError(f"workers = {workers}; choose 1 or more.")
    if pick_device(device).type == "cpu":
        return ["cpu"] * (workers or min(n_jobs, torch.get_num_threads()))
    gpus = [device] if ":" in device else [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    return [gpus[slot % len(gpus)] for slot in range(workers or len(gpus))]


def run_jobs(jobs: Sequence[Job], devices: Sequence[str], progress: Progress) -> list[str | None]:
    """Each job's error message, or None if it finished."""
    threads = max(1, torch.get_num_threads() // len(devices))
    free: SimpleQueue[str] = SimpleQueue()
    for device in devices:
        free.put(device)
    started: list[subprocess.Popen[str]] = []

    with stop_requests() as signals, ThreadPoolExecutor(len(devices)) as pool:

        def work(job: Job) -> str | None:
            device = free.get()
            try:
                placed = job.replace(device=device)
                return None if signals else _run_apart(placed, threads, started, progress)
            finally:
                free.put(device)

        futures = [pool.submit(work, job) for job in jobs]
        told: set[int] = set()
        while wait(futures, timeout=0.1).not_done:
            for process in started if signals else ():
                if process.pid not in told:
                    told.add(process.pid)
                    process.terminate()
    if signals:
        raise Stopped("Stopped, with every run saved. Run the same command to go on.", signals[0])
    return [future.result() for future in futures]


def _run_apart(
    job: Job, threads: int, started: list[subprocess.Popen[str]], progress: Progress
) -> str | None:
    # The child imports the very package that this process did, and nothing from its folder.
    start = "from evtype.startup import spare_the_collector; spare_the_collector()"
    command = [sys.executable, "-P", "-c", f"{start}; import {__name__} as jobs; jobs.serve()"]
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, map(os.path.abspath, sys.path)))
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            text=True,
            env=environment,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        started.append(process)
        print(job.model_dump_json(), file=process.stdin, flush=True)
        for line in process.stdout:
            progress(*json.loads(line))
        if process.wait() == 0:
            return None
        log.seek(0)
        last_words = log.read().strip().splitlines()[-1:] if process.returncode > 0 else []
        return last_words[0] if last_words else f"The process ended with code {process.returncode}."


def serve() -> None:
    """The child's side: a job on standard input, progress on standard output."""
    job = Job.model_validate_json(sys.stdin.readline())
    # Whatever a library prints must not be taken for progress.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def die_with_parent() -> None:
        os.read(0, 1)  # Returns when the parent is gone, even if it was killed outright.
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    try:
        job(lambda *update: print(json.dumps(update), file=channel, flush=True))
    except (EvtypeError, Stopped) as error:
        sys.exit(str(error))
