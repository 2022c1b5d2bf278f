"""The scores of one cell of a sweep.

Anyone may write a `scores.csv` into a run's folder, so the sweep never reads that file. It keeps
its own summary, sealed together with the run that was scored.
"""

import io
import json
from pathlib import Path

import pandas as pd

from evtype.effects.partial.measure import under_knowledge
from evtype.files import write_text
from evtype.runs.folder import MANIFEST, digest, read_manifest
from evtype.scoring import score_readers, summarise
from evtype.tables import write_table
from evtype.workflows.config import AnyConfig, RunConfig
from evtype.workflows.run import Run

SCORES, SUMMARY = "scores.csv", ".sweep-summary.json"
TEST_TASKS = 200


def score_cell(run: Run[AnyConfig], device: str) -> None:
    if isinstance(config := run.config, RunConfig):
        readers = {run.arm: run.reader(device)}
        scores = score_readers(readers, config.battery(), config.main_conditions)
    else:
        scores = under_knowledge(run.model(device), config.stream("test", 1), TEST_TASKS)
    if not (run.path / SCORES).exists():
        write_table(scores, run.path / SCORES)
    # Rounded as in the file, so that a summary of the file gives the very same numbers.
    scores = pd.read_csv(io.StringIO(scores.to_csv(index=False, float_format="%.8g")))
    if isinstance(config, RunConfig):
        summary = summarise(scores).rename(columns={"worlds": "n_worlds"})
    else:
        measures = scores.drop(columns=["task", "rate"])
        summary = measures.groupby("knowledge", sort=False).mean().reset_index()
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
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return pd.DataFrame(stored["columns"]) if is_ours and (folder / SCORES).exists() else None
