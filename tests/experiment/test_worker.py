import os
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial

import psutil
import pytest

import evtype
from evtype import EvtypeError
from evtype.experiment.worker import Worker
from evtype.runs.checkpoint import CHECKPOINT, load_checkpoint
from tests.helpers import TINY


def obey(order, progress):
    print("noise that is no message", flush=True)
    progress(os.environ["OMP_NUM_THREADS"], os.getpid(), 0)
    if order == "refuse":
        raise EvtypeError("Refused.")
    if order == "fail":
        raise KeyError("a bug")
    if order == "die":
        os.kill(os.getpid(), 9)


def test_a_worker_keeps_its_process_until_that_crashes(capfd):
    heard = []
    with closing(Worker(threads=3)) as worker:
        outcomes = [
            worker.do(partial(obey, order), lambda *update: heard.append(update), lambda: False)
            for order in ("work", "refuse", "fail", "die", "work")
        ]
    ended = "The process ended with SIGKILL(-9)."
    assert outcomes == [None, "Refused.", "KeyError: 'a bug'", ended, None]
    threads, ids, _ = zip(*heard, strict=True)
    assert set(threads) == {"3"}
    assert len(set(ids[:4])) == 1 and ids[4] != ids[0]
    assert not any(map(psutil.pid_exists, ids))
    assert capfd.readouterr() == ("", "")


SCRIPT = f"""
import evtype
def progress(task, done, total):
    if done == 3:
        print("training", flush=True)
print("started", flush=True)
settings = {TINY | {"training.steps": 10**6, "training.compile": False}!r}
evtype.sweep("out", {{"seed": [0, 1]}}, settings=settings, workers=2, progress=progress)
"""


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL"],
)
def test_a_script_without_a_guard_is_stopped_with_all_its_workers(tmp_path, send, number):
    script = tmp_path / "scripts/mine.py"
    script.parent.mkdir()
    script.write_text(SCRIPT)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, script], cwd=tmp_path, text=True, **options) as process:
        lines = [process.stdout.readline().strip() for _ in range(3)]
        children = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, number)
        errors = process.communicate(timeout=120)[1]
    assert "".join(lines) == "startedtrainingtraining"
    for child in psutil.wait_procs(children, timeout=0)[1]:
        assert has_ended(child)
    if number != signal.SIGKILL:
        assert "with every run saved" in errors
        for run in (tmp_path / f"out/runs/seed={seed}" for seed in (0, 1)):
            assert load_checkpoint(run / CHECKPOINT)[1]["step"] >= 3
            assert "Not finished" in evtype.report(run).read_text("utf-8")


def has_ended(process):
    """Where nothing reaps orphans, one stays a zombie."""
    for _ in range(600):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        psutil.wait_procs([process], timeout=0.05)
    return False
