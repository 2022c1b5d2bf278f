"""Real processes, really killed."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load

import evtype
from evtype import EvtypeError
from evtype.runs.checkpoint import CHECKPOINT, load_checkpoint
from evtype.training.signals import Stopped
from tests.helpers import EVTYPE, TINY, TORCHRUN, cli, flags, weights

SETTINGS = {**TINY, "training.steps": 300, "watch.every": 70, "watch.snapshots": [100]}


def train_command(folder, settings=SETTINGS, program=EVTYPE):
    # Saving at every step makes it likely that a kill lands in the middle of a save.
    return [*program, "train", f"--out={folder}", "--save-every=0", *flags(settings)]


def saved_step(folder):
    path = folder / CHECKPOINT
    return load_checkpoint(path)[1]["step"] if path.exists() else 0


def start(command, folder, until):
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and process.poll() is None:
        try:
            if saved_step(folder) >= until:
                return process
        except EvtypeError, RuntimeError:
            # safetensors opens a file twice, and it was replaced in between. A shorter one is
            # an error from torch.
            continue
        time.sleep(0.01)
    process.kill()
    pytest.fail(f"It never reached step {until}: {process.communicate()}")


def stop_at(step, number=signal.SIGTERM):
    return lambda task, done, total: signal.raise_signal(number) if done == step else None


def scores_over_training(folder):
    return pd.read_csv(folder / "metrics.csv")[["step", "loss", "hit", "ratio_true"]]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return evtype.train(tmp_path_factory.mktemp("runs") / "unbroken", settings=SETTINGS).path


def test_killed_three_times_it_ends_bit_for_bit_the_same(unbroken, tmp_path):
    for step in (20, 99, 180):
        process = start(train_command(tmp_path), tmp_path, until=step)
        process.kill()
        process.communicate()
    first_steps = []
    evtype.train(
        tmp_path, settings=SETTINGS, progress=lambda _, done, total: first_steps.append(done)
    )
    assert 180 <= first_steps[0] < 300
    assert weights(tmp_path) == weights(unbroken)
    assert weights(tmp_path / "snapshots/step-100") == weights(unbroken / "snapshots/step-100")
    pd.testing.assert_frame_equal(scores_over_training(tmp_path), scores_over_training(unbroken))
    assert not list(tmp_path.rglob(".partial-*"))


def test_killed_between_writing_a_checkpoint_and_renaming_it(unbroken, tmp_path):
    script = f"""
import os, evtype, evtype.runs.checkpoint as module
save = module.save_file
def save_half_and_die(tensors, path, metadata):
    save(tensors, path, metadata)
    if '"step": 30,' in metadata["notes"]:
        os.truncate(path, 1000)
        os.kill(os.getpid(), 9)
module.save_file = save_half_and_die
evtype.train({str(tmp_path)!r}, settings={SETTINGS!r}, save_every=0)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert saved_step(tmp_path) == 29
    assert weights(evtype.train(tmp_path, settings=SETTINGS)) == weights(unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_before_it_stops(unbroken, tmp_path, number):
    with pytest.raises(Stopped, match="step 41"):
        evtype.train(tmp_path, settings=SETTINGS, progress=stop_at(40, number))
    assert saved_step(tmp_path) == 41
    with pytest.raises(EvtypeError, match="has not finished"):
        evtype.score(tmp_path)
    assert weights(evtype.train(tmp_path, settings=SETTINGS)) == weights(unbroken)


def test_a_second_process_is_refused_and_ctrl_c_is_quiet(tmp_path):
    endless = {**SETTINGS, "training.steps": 10**6, "training.compile": False}
    process = start(train_command(tmp_path, endless), tmp_path, until=1)
    try:
        with pytest.raises(EvtypeError, match="Another process"):
            evtype.train(tmp_path, settings=endless)
    finally:
        process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert process.returncode == 130
    assert "Run the same command" in errors and "Traceback" not in errors


def test_a_failed_write_leaves_the_last_checkpoint(unbroken, tmp_path):
    with pytest.raises(Stopped):
        evtype.train(tmp_path, settings=SETTINGS, progress=stop_at(10))

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    failed = subprocess.run(
        train_command(tmp_path), preexec_fn=small_disk, capture_output=True, text=True
    )
    assert failed.returncode == 1
    assert "Could not write" in failed.stderr and "Traceback" not in failed.stderr
    assert saved_step(tmp_path) == 11
    assert weights(evtype.train(tmp_path, settings=SETTINGS)) == weights(unbroken)


def test_a_loss_that_blows_up_leaves_a_finite_checkpoint(tmp_path):
    wild = {**TINY, "training.rate": 1e4, "training.weight_decay": 1.0}
    with pytest.raises(EvtypeError, match="stopped being finite"):
        evtype.train(tmp_path, settings=wild, save_every=0)
    tensors, _ = load_checkpoint(tmp_path / CHECKPOINT)
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_finished_run_is_left_alone_and_a_different_one_is_refused(unbroken):
    def state():
        return {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")}

    before = state()
    assert evtype.train(unbroken, settings=SETTINGS).step == 300
    with pytest.raises(EvtypeError, match="seed is 0 there and 1 here"):
        evtype.train(unbroken, settings=SETTINGS, seed=1)
    assert state() == before


def test_two_processes_match_one_and_resume(tmp_path):
    # An odd batch and micro-batches check the weighting too.
    exact = {"training.precision": "float32", "training.batch": 5, "training.steps": 150}
    settings = {**SETTINGS, **exact, "training.optimizer": "adamw", "training.rate": 1e-3}
    one = evtype.train(tmp_path / "one", settings=settings)
    settings["training.micro_batch"] = 2
    whole, broken = (
        train_command(tmp_path / name, settings, TORCHRUN) for name in ("whole", "broken")
    )
    subprocess.run([*whole, "--save-every=30"], check=True, capture_output=True)
    torch.testing.assert_close(
        load(weights(tmp_path / "whole")), load(weights(one)), atol=2e-4, rtol=0
    )

    process = start(broken, tmp_path / "broken", until=10)
    process.terminate()
    assert "Stopped at step" in process.communicate()[1]
    subprocess.run([*broken, "--save-every=30"], check=True, capture_output=True)
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_thread_of_the_process_group_is_left_to_abort_the_exit(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import pathlib, evtype
evtype.train({str(tmp_path / "run")!r}, steps=2, settings={TINY!r})
print([each.read_text() for each in pathlib.Path("/proc/self/task").glob("*/comm")])
""")
    command = [*TORCHRUN[:-2], tmp_path / "script.py"]
    threads = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert threads.count("[") == 2 and "gloo" not in threads


def test_the_demo_is_short_unless_it_is_changed_or_was_begun_at_full_length(tmp_path, monkeypatch):
    def stop_at_once(jobs, devices, progress):
        return [str([job.config.training.steps for job in jobs])] * len(jobs)

    def planned(folder, **options):
        with pytest.raises(EvtypeError) as stop:
            evtype.demo(tmp_path / folder, **options)
        return json.loads(str(stop.value))

    monkeypatch.setattr("evtype.commands.demo.run_jobs", stop_at_once)
    assert planned("new", seed=3) == planned("new", seed=3) == [850, 850, 750]
    assert planned("wide", settings={"model.width": 96}) == [2000, 1200, 1200]
    shutil.copytree(Path(__file__).parents[1] / "released/demo-stopped", tmp_path / "released")
    assert planned("released") == [2000, 1200, 1200]


def test_a_killed_demo_goes_on(tmp_path):
    arguments = ["demo", "--steps=150", *flags(TINY)]
    mixed = tmp_path / "runs/obs_probe"
    process = start([*EVTYPE, *arguments, f"--out={tmp_path}", "--save-every=0"], mixed, until=10)
    process.kill()
    process.communicate()
    time.sleep(0.5)
    assert json.loads((mixed / "run.json").read_text())["step"] is None
    done = cli(*arguments, f"--out={tmp_path}", env={**os.environ, "OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    assert weights(mixed) == weights(evtype.train(tmp_path / "alone", steps=150, settings=TINY))
    page = tmp_path / "report.html"
    written = page.stat().st_mtime_ns
    assert evtype.demo(tmp_path, steps=150, settings=TINY) == page
    assert page.stat().st_mtime_ns == written
    with pytest.raises(EvtypeError, match="holds a different run"):
        evtype.demo(tmp_path, steps=150, settings=TINY, seed=1)

    scores, manifest = tmp_path / "scores.csv", tmp_path / "demo.json"
    own = scores.read_bytes()
    pd.read_csv(scores).eval("slope = slope + 0.1").to_csv(scores, index=False)
    theirs, sealed = scores.read_bytes(), json.loads(manifest.read_text())
    unsealed = {key: sealed[key] for key in ("format", "versions", "settings")}
    for stored in (sealed, unsealed):
        manifest.write_text(json.dumps(stored))
        scores.write_bytes(theirs)
        with pytest.raises(EvtypeError, match="not the file that this demo wrote"):
            evtype.demo(tmp_path, steps=150, settings=TINY)
        assert scores.read_bytes() == theirs
        scores.write_bytes(own)
        assert evtype.demo(tmp_path, steps=150, settings=TINY) == page
