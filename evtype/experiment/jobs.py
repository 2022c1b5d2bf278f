"""Train several runs side by side, in worker processes.

Small models gain more from a core each than from sharing cores, and a crash ends only one run.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from evtype.errors import EvtypeError
from evtype.experiment.sweep_scores import score_run
from evtype.experiment.training import train_config
from evtype.experiment.worker import Worker
from evtype.progress import Progress, silent
from evtype.training.kinds import RunConfig
from evtype.training.machine import pick_device, working_gpus
from evtype.training.signals import Stopped, stop_requests


@dataclass(frozen=True)
class Job:
    folder: Path
    config: RunConfig
    device: str = "auto"
    save_every: float | None = None
    score: bool = False

    def __call__(self, progress: Progress = silent) -> Any:
        run = train_config(
            self.folder, self.config, self.device, self.save_every, progress=progress
        )
        if self.score:
            score_run(run, self.device)


def worker_devices(device: str, n_jobs: int, workers: int | None = None) -> list[str]:
    """A device for each process: by default a process per core, or per GPU.

    Count finished jobs too, so that a resumed run gets the same threads and so the same bits.
    """
    if workers is not None and workers < 1:
        raise EvtypeError(f"workers = {workers}; choose 1 or more.")
    if pick_device(device).type == "cpu":
        return ["cpu"] * min(n_jobs, workers or torch.get_num_threads())
    gpus = [device] if ":" in device else list(working_gpus())
    return [gpus[slot % len(gpus)] for slot in range(min(n_jobs, workers or len(gpus)))]


def run_jobs(jobs: Sequence[Job], devices: Sequence[str], progress: Progress) -> list[Any]:
    """For each job, what it returns, or a string with its error's message."""
    threads = max(1, torch.get_num_threads() // len(devices))
    todo = iter(list(enumerate(jobs)))  # Shared: each worker takes the next when it is free.
    outcomes: dict[int, Any] = {}

    with stop_requests() as requests, ThreadPoolExecutor(len(devices)) as pool:

        def work(device: str) -> None:
            with closing(Worker(threads)) as worker:
                for number, job in todo:
                    if requests.stop:
                        return
                    placed = partial(_do, replace(job, device=device))
                    outcomes[number] = worker.do(placed, progress, lambda: requests.stop)

        futures = [pool.submit(work, device) for device in devices]
        while wait(futures, timeout=0.1).not_done:
            pass  # On Windows a wait without a timeout would keep signals out.
    for future in futures:
        future.result()
    if requests.stop:
        raise Stopped(
            "Stopped, with every run saved. Run the same command to go on.", requests.stop
        )
    return [outcomes[number] for number in range(len(jobs))]


def _do(job: Job, progress: Progress) -> Any:
    # What was compiled for one run must not decide what the next one gets.
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    return job(progress)
