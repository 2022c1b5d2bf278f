"""Whole commands, from start-up to the last file, in each precision.

A default `train` is set against the bare steps of a stock Llama with default settings, which is
charged nothing for start-up, batches or validation. The demo is set against the released commit's.
"""

import os
import subprocess
import sys
import tempfile
import time

import torch

from evtype.experiment.configure import configure
from evtype.training.machine import pick_device, pick_dtype
from experiments import ROOT
from experiments.benchmarks.stock import stock_llama, train_step
from experiments.benchmarks.timing import precisions, race, save, table_for

RELEASED = "cc680c7"
# The peer's steps are timed before and after our run, on this many batches, and scaled up.
PEER_STEPS = 300


def seconds(source, precision, *words):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--out=out", f"--set=training.precision={precision}"]
        options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(source)}}
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "evtype", *words, *flags], check=True, **options)
        return time.perf_counter() - started


def train(precision):
    config, dtype = configure(), pick_dtype(precision, pick_device("cpu"))
    model, batches = stock_llama(config.model), list(map(config.batches(), range(PEER_STEPS)))
    optimizer = torch.optim.AdamW(model.parameters())
    train_step(model, optimizer, batches[0], dtype)
    peer = {"steps": lambda: [train_step(model, optimizer, batch, dtype) for batch in batches]}
    before, ours, after = race(peer, 1), seconds(ROOT, precision, "train"), race(peer, 1)
    return ours, (before["steps"] + after["steps"]) / 2 * config.training.steps / PEER_STEPS


def demo(precision):
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASED, "evtype"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        theirs = seconds(released, precision, "demo")
    # With any --set, the demo would take the longer preset.
    return seconds(ROOT, precision, "demo", "--preset=quick"), theirs


if __name__ == "__main__":
    rows = []
    for precision in precisions("cpu"):
        for command in (train, demo):
            ours, theirs = command(precision)
            times = {"seconds": ours, "peer_seconds": theirs, "is_faster_by": theirs / ours}
            rows.append({"command": command.__name__, "precision": precision, **times})
    save(rows, table_for("whole_runs"))
