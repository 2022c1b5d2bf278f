"""The scores of one run of a sweep.

Anyone may write a `scores.csv` into a run's folder, so the sweep never reads that file. It keeps
its own summary, sealed together with the run that was scored.
"""

import json
from pathlib import Path

import pandas as pd

from evtype.experiment.run import Run
from evtype.files import write_text
from evtype.results import write_table
from evtype.runs.folder import MANIFEST, digest, read_manifest
from evtype.training.kinds import RunConfig

SCORES, SUMMARY = "scores.csv", ".sweep-summary.json"


def score_run(run: Run[RunConfig], device: str) -> None:
    scores, summary = run.config.test_model(run.model(device))
    if not (run.path / SCORES).exists():
        write_table(scores, run.path / SCORES)
    columns = summary.to_dict("list")
    sealed = {"columns": columns, "seal": _seal(run.path, columns)}
    write_text(run.path / SUMMARY, json.dumps(sealed) + "\n")


def _seal(folder: Path, columns: object) -> str:
    return digest([read_manifest(folder / MANIFEST).fingerprint, columns])


def read_summary(folder: Path) -> pd.DataFrame | None:
    """A row for each condition, or None if the run in `folder` has yet to be scored."""
    try:
        stored = json.loads((folder / SUMMARY).read_bytes())
        is_ours = stored["seal"] == _seal(folder, stored["columns"])
    except OSError, ValueError, KeyError, TypeError:
        return None
    return pd.DataFrame(stored["columns"]) if is_ours and (folder / SCORES).exists() else None
