"""Run training jobs as a Slurm array, through submitit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy from submitit.helpers import DelayedSubmission

from evtype.errors import EvtypeError, explained
from evtype.experiment.jobs import Job
from evtype.progress import Progress


@dataclass
class _Requeued:
    """When Slurm pre-empts or times out a job, submitit asks it what to submit in its place."""

    job: Job

    def __call__(self) -> str | None:
        try:
            with explained():
                self.job()
        except EvtypeError as error:
            return str(error)
        return None

    def checkpoint(self) -> Any:
        return DelayedSubmission(self)


def run_on_slurm(
    jobs: Sequence[Job], logs: Path, options: Mapping[str, Any], progress: Progress
) -> list[str | None]:
    try:
        import submitit
    except ImportError:
        raise EvtypeError("Slurm sweeps need submitit; run `pip install submitit`.") from None
    if type(options.get("time", 1)) is not int or options.get("time", 1) < 1:
        raise EvtypeError(f"Slurm's time = {options['time']!r}; give whole minutes, such as 240.")
    for name in ("nodes", "ntasks_per_node"):
        if options.get(name, 1) != 1:
            raise EvtypeError(f"A sweep trains each run in one process; leave out Slurm's {name}.")
    if not jobs:
        return []
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=100)
        executor.update_parameters(**{"job_name": "evtype", "time": 240, **options})
        submitted = executor.submit_array([_Requeued(job) for job in jobs])
    except (RuntimeError, ValueError, TypeError, OSError) as error:
        raise EvtypeError(f"Could not submit to Slurm: {error}") from None
    outcomes: list[str | None] = []
    for job in submitted:
        progress("Waiting for Slurm", len(outcomes), len(jobs))
        failure = job.exception()
        outcomes.append(
            f"The Slurm job failed; see {job.paths.stderr}." if failure else job.result()
        )
    progress("Waiting for Slurm", len(jobs), len(jobs))
    return outcomes
