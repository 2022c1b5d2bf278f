"""Score a run on test worlds, as trained or with its evidence edited."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError, explained, require_one_of
from evtype.evidence import Condition, standard_conditions
from evtype.experiment.readers import battery_for, beside, is_public, public_reader
from evtype.experiment.run import open_lab_run, run_name
from evtype.files import check_output
from evtype.models.readout import Decoding
from evtype.progress import Progress, silent
from evtype.results import write_table
from evtype.runs.shipped import RunLike
from evtype.scoring import LEAST_SQUARES, Reader, score_readers
from evtype.scoring.summary import SCORE_FILE
from evtype.worlds import Source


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
    path = None if out is None else check_output(out, SCORE_FILE)
    if conditions is None:
        conditions = standard_conditions(cases.evidence)
    readers: dict[str, Reader]
    if is_public(run):
        require_one_of("decoding for a public model", decoding, ["expectation"])
        readers = {run_name(run): public_reader(str(run), wording or "table", device, progress)}
    elif wording:
        raise EvtypeError("A run reads its own symbols, not a wording; leave the wording out.")
    else:
        opened = open_lab_run(run)
        readers = {run_name(opened): opened.reader(device, decoding)}
    if least_squares:
        readers = beside(readers, LEAST_SQUARES)
    table = score_readers(readers, cases, conditions, progress)
    if path:
        write_table(table, path)
    return table
