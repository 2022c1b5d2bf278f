"""A whole `train` of the mixed arm in the paper's format, beside the default one."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from os import environ
from pathlib import Path

from experiments import RESULTS
from experiments.benchmarks.timing import save


def seconds(preset, out):
    command = [sys.executable, "-m", "evtype", "train", "--preset", preset, "--out", out]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environ | {"OMP_NUM_THREADS": "1"})
    return time.perf_counter() - started


def main():
    """Each has one core. Two default runs in turn keep the second core busy for about as long."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        paper = pool.submit(seconds, "paper_small", Path(folder, "paper"))
        default = [seconds("default", Path(folder, name)) for name in "ab"]
        usual, own = sum(default) / len(default), paper.result()
    rows = [{"preset": "default", "seconds": usual}, {"preset": "paper_small", "seconds": own}]
    save(
        [row | {"times_default": row["seconds"] / usual, "threads": 1} for row in rows],
        RESULTS / "paper_small_speed.csv",
    )


if __name__ == "__main__":
    main()
