"""Studies and benchmarks. Run each from the repository's root, as `python -m experiments.NAME`."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
# Small current tables, which are committed.
RESULTS = ROOT / "experiments" / "results"
# Trained runs, which studies share and git ignores.
RUNS = ROOT / "runs"


# Scripts lie in a folder for each study, but each has one short name, such as `experiments.dose`.
__path__ += map(str, [*(ROOT / "experiments").glob("*_study"), ROOT / "experiments" / "reports"])
