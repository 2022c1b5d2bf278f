"""Score a run on test worlds, as trained or with its evidence edited."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError, explained, require_one_of
from evtype.evidence import Condition, standard_conditions
from evtype.files import check_output
from evtype.lm.readout import Decoding
from evtype.progress import Progress, silent
from evtype.runs.shipped import RunLike
from evtype.scoring import LEAST_SQUARES, Battery, Reader, score_readers
from evtype.tables import CsvOutput, write_table
from evtype.workflows.public import is_public, public_reader
from evtype.workflows.run import open_reading_run
from evtype.worlds import Source, load_worlds

SCORES = CsvOutput.of(
    "arm,condition,world,slope,slope_true,ratio_true,verdict",
    "delta,squared_error,well_formed,n_clipped,corr,world_hash,association,family",
)
# A public model reads a context about a thousand times more slowly than a run does.
PUBLIC_BATTERY = {"n_worlds": 50, "n_rep": 4}


def run_name(run: RunLike) -> str:
    """What tables call a run: its folder's name, and for a snapshot its run's too."""
    path = Path(os.path.abspath(run))  # noqa: PTH100
    return (
        f"{path.parent.parent.name}/{path.name}" if path.parent.name == "snapshots" else path.name
    )


def beside(run: Mapping[str, Reader], others: Mapping[str, Reader]) -> dict[str, Reader]:
    if shared := run.keys() & others.keys():
        raise EvtypeError(f"The run and another reader are both called {min(shared)}; rename one.")
    return {**run, **others}


@explained()
def battery_for(
    run: RunLike, worlds: str | Path | Source | None = None, **settings: Any
) -> Battery:
    """The worlds and contexts that `score` gives this run or public model."""
    if not is_public(run):
        return open_reading_run(run).config.battery(worlds, **settings)
    return Battery.parse({**PUBLIC_BATTERY, "worlds": load_worlds(worlds or "trap"), **settings})


@explained()
def score(
    run: RunLike,
    out: str | Path | None = None,
    *,
    conditions: Condition | Sequence[Condition] | None = "as_trained",
    worlds: str | Path | Source | None = None,
    least_squares: bool = False,
    decoding: Decoding = "expectation",
    wording: str | None = None,
    device: str = "auto",
    progress: Progress = silent,
    **battery: Any,
) -> pd.DataFrame:
    """One row per world and condition, also written to the CSV file `out` if that is given.

    `run` may also be a Hugging Face causal language model, which reads text in this `wording`.
    `worlds` is a kind, a TOML file or a family; `battery` takes the settings of `Battery`, such as
    `n_worlds` and `n_rep`. With `least_squares`, the three reference readers are scored too.
    """
    cases = battery_for(run, worlds, **battery)
    path = None if out is None else check_output(out, SCORES)
    if conditions is None:
        conditions = standard_conditions(cases.evidence)
    readers: dict[str, Reader]
    if is_public(run):
        require_one_of("decoding for a public model", decoding, ["expectation"])
        readers = {run_name(run): public_reader(str(run), wording or "table", device, progress)}
    elif wording:
        raise EvtypeError("A run reads its own symbols, not a wording; leave the wording out.")
    else:
        opened = open_reading_run(run)
        readers = {run_name(opened): opened.reader(device, decoding)}
    if least_squares:
        readers = beside(readers, LEAST_SQUARES)
    table = score_readers(readers, cases, conditions, progress)
    if path:
        write_table(table, path)
    return table


def erase(
    run: RunLike,
    out: str | Path | None = None,
    *,
    conditions: Condition | Sequence[Condition] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """`score` under every erasure, dose, content and control condition that suits the run."""
    return score(run, out, conditions=conditions or None, **options)
