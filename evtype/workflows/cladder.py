"""Audit a run on CLadder's binary models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import pandas as pd

from evtype.errors import EvtypeError, explained, require_one_of
from evtype.files import check_output
from evtype.progress import Progress, silent
from evtype.runs.shipped import RunLike
from evtype.scoring import LeastSquares, Reader, score_readers
from evtype.scoring.binary import BinaryBattery
from evtype.settings import choices
from evtype.tables import write_table
from evtype.workflows.run import open_reading_run
from evtype.workflows.score import SCORES, beside, run_name
from evtype.worlds.cladder import INEXACT, distinct, read_cladder

Suite = Literal["confounding", "families"]
LEVELS = {"zero_one": (0.0, 1.0), "plus_minus": (-1.0, 1.0)}
# The difference between the mean outcomes of the probes at each value of X.
IDEAL = LeastSquares("probes", intercept=True)


@explained()
def cladder(
    run: RunLike,
    out: str | Path | None = None,
    *,
    file: str | Path | None = None,
    suite: Suite = "confounding",
    grid: str = "zero_one",
    n_rep: int = 8,
    seed: int = 0,
    readers: Mapping[str, Reader] | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> pd.DataFrame:
    """A score table with one row for each distinct model, where `slope_true` is the exact ATE.

    The run is scored beside `readers`, by default the ideal reader of its probes. The suite
    `families` has every family whose published answers are exact.
    """
    opened = open_reading_run(run)
    path = None if out is None else check_output(out, SCORES)
    require_one_of("suite", suite, choices(Suite))
    require_one_of("grid", grid, LEVELS)
    config = opened.config
    config.battery(n_rep=n_rep, seed=seed)  # Checks their ranges.
    records = {
        record.number: record
        for record in distinct(read_cladder(file))
        if (record.family == suite if suite == "confounding" else record.family != INEXACT)
    }
    if not records:
        raise EvtypeError(f"The file has no model for the suite {suite!r}; choose the other suite.")
    models = {number: record.model for number, record in records.items()}
    config.require_size(max(len(model.visible) for model in models.values()))
    battery = BinaryBattery(
        models=models, evidence=config.evidence, levels=LEVELS[grid], n_rep=n_rep, seed=seed
    )
    if readers is None:
        readers = {"ideal": IDEAL} if config.evidence.n_probes else {}
    table = score_readers(
        beside({run_name(opened): opened.reader(device)}, readers), battery, progress=progress
    )
    table["association"] = table["world"].map({n: model.association for n, model in models.items()})
    table["family"] = table["world"].map({n: record.family for n, record in records.items()})
    if path:
        write_table(table, path)
    return table
