"""Wall time and peak memory of the commands, at their usual size and at ten times that."""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil

from experiments import RESULTS
from experiments.benchmarks.timing import save

COMMANDS = [
    "--help",
    "demo --out demo",
    "report demo",
    "show obs_probe",
    "score obs_probe",
    "score obs_probe --n-worlds 2000",
    "erase obs_probe",
    "patch obs_probe",
    "patch obs_probe --n-worlds 2000",
    "patch obs_probe --head each",
    "patch obs_probe --head each --n-worlds 2000",
]


def measure(command, folder):
    """Memory is the sum over the command and the processes that it starts."""
    started, peak = time.perf_counter(), 0
    words = [sys.executable, "-m", "evtype", *command.split()]
    process = psutil.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        time.sleep(0.05)
    assert process.returncode == 0, command
    return {
        "command": f"evtype {command}",
        "seconds": time.perf_counter() - started,
        "peak_mb": peak // 10**6,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save([measure(command, scratch) for command in COMMANDS], RESULTS / "commands.csv")
