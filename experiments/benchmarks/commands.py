"""Every command and its Python call, on a small input and on one ten times larger.

The inputs are unlike those that anything was tuned on: other numbers of variables, digits and
layers, and tables with gaps, labels and skewed columns.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from experiments import RESULTS
from experiments.benchmarks.timing import save
from tests.helpers import cladder_entries

ODD = {
    "worlds.variables": [6, 7],
    "prompt.resolution": 0.1,
    "prompt.digits": 2,
    "model.layers": 4,
    "model.width": 48,
    "training.batch": 12,
    "watch.worlds": 4,
}
ROLES = {"treatment": "arm", "outcome": "score"}
PYTHON = """
import json, sys, time, evtype
name, arguments, options = json.loads(sys.argv[1])
call, started = getattr(evtype, name), time.perf_counter()
call(*arguments, **options)
print(time.perf_counter() - started)
"""


def workloads(n):
    """For `n` of 1 and 10: a label, the size, the command, its arguments and its options."""
    odd, table = "train-1", f"../table-{n}.csv"
    few = {"covariates": "x0,x1,town", "method": "partial-graph", "knowledge": "../knowledge.txt"}
    cell = {"settings": ODD | {"training.steps": 5}, "grid": {"seed": list(range(n))}}
    training = {"out": f"train-{n}", "steps": 30 * n, "settings": ODD}
    dissection = {"out": f"dissect-{n}", "n_worlds": 15 * n, "seed": 7}
    asking, rows = {**ROLES, "experimental": "trial", "covariates": "x0,x1"}, f"{2000 * n} rows"
    return [
        ("train", f"{30 * n} steps", "train", [], training),
        ("sweep", f"{n} cells", "sweep", [], {"out": f"sweep-{n}", **cell}),
        ("score", f"{20 * n} worlds", "score", [odd], {"n_worlds": 20 * n}),
        ("erase", f"{4 * n} worlds", "erase", [odd], {"n_worlds": 4 * n}),
        ("patch", f"{100 * n} worlds", "patch", ["obs_probe"], {"n_worlds": 100 * n, "seed": 7}),
        ("dissect", f"{15 * n} worlds", "dissect", ["obs_probe"], dissection),
        ("cladder", f"{30 * n} models", "cladder", [odd], {"file": f"../models-{n}.json"}),
        ("ask", rows, "ask", ["cured", table], asking),
        ("effect", rows, "effect", [table], {**ROLES, "covariates": "all", "out": "effects.csv"}),
        ("effect, partial graph", rows, "effect", [table], ROLES | few),
    ]


# These have no input that grows.
FIXED = [
    ("demo", "default", "demo", [], {"out": "demo"}),
    ("report", "a demo", "report", ["demo"], {}),
    ("show", "one world", "show", ["train-1"], {"out": "world.png"}),
]


def write_inputs(folder, n):
    rng, rows = np.random.default_rng(n), 2000 * n
    x = pd.DataFrame(rng.lognormal(size=(rows, 12)).round(2)).add_prefix("x")
    arm = rng.random(rows) < 0.2 + 0.5 * (x["x0"] > 1)
    table = x.assign(
        x5=x["x5"].mask(rng.random(rows) < 0.05),
        town=rng.choice(list("ABCDE"), rows),
        trial=rng.integers(2, size=rows),
        arm=np.where(arm, "yes", "no"),
        score=np.log1p(x["x0"]) + arm * np.sqrt(x["x1"]) + rng.normal(size=rows),
    )
    table.to_csv(folder / f"table-{n}.csv", sep=";", decimal=",", index=False)
    (folder / f"models-{n}.json").write_text(json.dumps(cladder_entries(30 * n)))
    (folder / "knowledge.txt").write_text("no confounding beyond these covariates")


def as_flags(options):
    for name, value in options.items():
        if isinstance(value, dict):
            flag = {"settings": "set"}.get(name, name)
            yield from (f"--{flag}={key}={str(each).strip('[]')}" for key, each in value.items())
        else:
            yield f"--{name.replace('_', '-')}={value}"


def measure(words, folder):
    """Wall time, the peak memory of the process with those that it starts, and what it printed."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *words], cwd=folder, stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        time.sleep(0.05)
    assert process.returncode == 0, words
    return time.perf_counter() - started, peak // 10**6, process.stdout.read()


def run(folder, loads):
    for n in (1, 10):
        write_inputs(folder, n)
    for name in ("shell", "python"):
        (folder / name).mkdir()
    seconds, peak, _ = measure(["-m", "evtype", "--help"], folder)
    yield {
        "command": "--help",
        "size": "",
        "seconds": seconds,
        "python_seconds": np.nan,
        "peak_mb": peak,
    }
    for label, size, name, arguments, options in loads:
        words = ["-m", "evtype", name, *arguments, *as_flags(options)]
        seconds, peak, _ = measure(words, folder / "shell")
        *_, printed = measure(
            ["-c", PYTHON, json.dumps([name, arguments, options])], folder / "python"
        )
        yield {
            "command": label,
            "size": size,
            "seconds": seconds,
            "python_seconds": float(printed),
            "peak_mb": peak,
        }


if __name__ == "__main__":
    both = [load for pair in zip(workloads(1), workloads(10), strict=True) for load in pair]
    with tempfile.TemporaryDirectory() as scratch:
        save(list(run(Path(scratch), both + FIXED)), RESULTS / "commands.csv")
