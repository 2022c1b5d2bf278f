"""Pre-emption and time-outs, through submitit's own job runner."""

import os
import signal
import subprocess
import sys

import pytest
from submitit.core.utils import DelayedSubmission, JobPaths, pickle_load

import evtype
from evtype.experiment.configure import configure
from evtype.experiment.jobs import Job
from evtype.experiment.slurm import _Requeued
from evtype.runs.checkpoint import CHECKPOINT, load_checkpoint
from tests.helpers import TINY, weights
from tests.stand_ins import stand_in_for_slurm

SETTINGS = {**TINY, "training.steps": 40}
# submitit's runner, with signals at exact steps. It prints the step of the checkpoint at step 20.
RUNNER = """
import signal, sys
from evtype.runs.checkpoint import load_checkpoint
from evtype.experiment.jobs import Job
from submitit.core.submission import process_job

def progress(task, done, total):
    if done in {signals}:
        signal.raise_signal({signals}[done])
    if done == 20 and 10 in {signals}:
        print("saved at", load_checkpoint({checkpoint!r})[1]["step"])
Job.__call__.__defaults__ = (progress,)
process_job(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("signals", "minutes", "timeouts_left"),
    [
        ({10: int(signal.SIGTERM), 25: int(signal.SIGUSR2)}, 240, 3),
        ({25: int(signal.SIGUSR2)}, 1, 2),
    ],
    ids=["pre-empted", "timed out"],
)
def test_a_job_saves_is_requeued_once_and_resumes(
    tmp_path, monkeypatch, signals, minutes, timeouts_left
):
    stand_in_for_slurm(tmp_path, monkeypatch, "short")
    run, paths = tmp_path / "run", JobPaths(tmp_path, job_id="7")
    submission = DelayedSubmission(_Requeued(Job(folder=run, config=configure(settings=SETTINGS))))
    submission.set_timeout(minutes, 3)
    submission.dump(paths.submitted_pickle)

    def start(signals):
        script = RUNNER.format(signals=signals, checkpoint=str(run / CHECKPOINT))
        slurm = {**os.environ, "SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "7"}
        command = [sys.executable, "-c", script, tmp_path]
        return subprocess.run(command, env=slurm, capture_output=True, text=True)

    first = start(signals)
    assert first.returncode == 255 and "Traceback" not in first.stderr, first.stderr
    assert ("saved at 11" in first.stdout) == (10 in signals)
    assert load_checkpoint(run / CHECKPOINT)[1]["step"] == 26
    assert not paths.result_pickle.exists()
    assert DelayedSubmission.load(paths.submitted_pickle)._timeout_countdown == timeouts_left

    assert start({}).returncode == 0
    assert pickle_load(paths.result_pickle) == ("success", None)
    assert (tmp_path / "scontrol.log").read_text() == "requeue 7\n"
    assert weights(run) == weights(evtype.train(tmp_path / "unbroken", settings=SETTINGS))
