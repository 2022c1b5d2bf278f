"""Run every benchmark in turn, each in a process of its own. The machine should be idle."""

import subprocess
import sys

NAMES = [
    "commands",
    "effects",
    "graphs",
    "public",
    "scoring",
    "patching",
    "pairs",
    "pairs_memory",
    "circuits",
    "training",
    "whole_runs",
    "time_to_result",
    "paper_small",
]

if __name__ == "__main__":
    for name in NAMES:
        subprocess.run([sys.executable, "-m", f"experiments.benchmarks.{name}"], check=True)
