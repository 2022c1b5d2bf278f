"""Train several runs side by side, in worker processes.

Small models gain more from a core each than from sharing cores, and a crash ends only one run.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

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
from evtype.workflows.worker import Worker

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
        if not self.score:
            return
        if isinstance(config := self.config, RunConfig):
            readers = {run.arm: run.reader(self.device)}
            scores = score_readers(readers, config.battery(), config.main_conditions)
        else:
            scores = under_knowledge(run.model(self.device), config.stream("test", 1), TEST_TASKS)
        write_table(scores, self.folder / SCORES)


def worker_devices(device: str, n_jobs: int, workers: int | None = None) -> list[str]:
    """A device for each process: by default a process per core, or per GPU.

    Count finished jobs too, so that a resumed run gets the same threads and so the same bits.
    """
    if workers is not None and workers < 1:
        raise EvtypeError(f"workers = {workers}; choose 1 or more.")
    if pick_device(device).type == "cpu":
        return ["cpu"] * min(n_jobs, workers or torch.get_num_threads())
    gpus = [device] if ":" in device else [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    return [gpus[slot % len(gpus)] for slot in range(min(n_jobs, workers or len(gpus)))]


def run_jobs(jobs: Sequence[Job], devices: Sequence[str], progress: Progress) -> list[str | None]:
    """Each job's error message, or None if it finished."""
    threads = max(1, torch.get_num_threads() // len(devices))
    todo = iter(list(enumerate(jobs)))  # Shared: each worker takes the next when it is free.
    errors: dict[int, str | None] = {}
    workers = [Worker(f"{__name__}:_do", threads) for _ in devices]

    with stop_requests() as signals, ThreadPoolExecutor(len(devices)) as pool:

        def work(worker: Worker, device: str) -> None:
            with closing(worker):
                for number, job in todo:
                    if signals:
                        return
                    placed = job.replace(device=device)
                    errors[number] = worker.do(placed.model_dump_json(), progress)

        futures = [pool.submit(work, *each) for each in zip(workers, devices, strict=True)]
        while wait(futures, timeout=0.1).not_done:
            for worker in workers if signals else ():
                worker.ask_to_stop()
    for future in futures:
        future.result()
    if signals:
        raise Stopped("Stopped, with every run saved. Run the same command to go on.", signals[0])
    return [errors[number] for number in range(len(jobs))]


def _do(job: str, progress: Progress) -> None:
    # What was compiled for one run must not decide what the next one gets.
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    Job.model_validate_json(job)(progress)
