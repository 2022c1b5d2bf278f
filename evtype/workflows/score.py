"""Score a run on test worlds, as trained or with its evidence edited."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.evidence import Condition, standard_conditions
from evtype.files import check_output
from evtype.lm.readout import Decoding
from evtype.progress import Progress, silent
from evtype.scoring import LEAST_SQUARES, Reader, score_readers
from evtype.tables import write_table
from evtype.workflows.run import RunLike, open_run
from evtype.worlds import Source

SCORE_HEADER = "arm,condition,world,slope,slope_true,ratio_true,verdict"


def score(
    run: RunLike,
    out: str | Path | None = None,
    *,
    conditions: Sequence[Condition] = ("as_trained",),
    worlds: str | Path | Source | None = None,
    least_squares: bool = False,
    decoding: Decoding = "expectation",
    device: str = "auto",
    progress: Progress = silent,
    **battery: Any,
) -> pd.DataFrame:
    """One row per world and condition, also written to the CSV file `out` if that is given.

    `worlds` is a kind, a TOML file or a family; `battery` takes the settings of `Battery`, such as
    `n_worlds` and `n_rep`. With `least_squares`, the three reference readers are scored too.
    """
    opened = open_run(run)
    path = None if out is None else check_output(out, SCORE_HEADER)
    readers: dict[str, Reader] = {opened.arm: opened.reader(device, decoding)}
    if least_squares:
        readers |= LEAST_SQUARES
    table = score_readers(readers, opened.config.battery(worlds, **battery), conditions, progress)
    if path:
        write_table(table, path)
    return table


def erase(
    run: RunLike,
    out: str | Path | None = None,
    *,
    conditions: Sequence[Condition] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """`score` under every erasure, dose, content and control condition that suits the run."""
    conditions = conditions or standard_conditions(open_run(run).config.evidence)
    return score(run, out, conditions=conditions, **options)
