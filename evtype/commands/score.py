"""Score models on test worlds, as trained or with their evidence edited."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.drawing.saving import PICTURE
from evtype.errors import EvtypeError, explained
from evtype.evidence import Condition, acts_on, standard_conditions
from evtype.experiment.readers import battery_for, readers_by_step, with_steps
from evtype.experiment.run import run_name
from evtype.files import check_outputs
from evtype.models.readout import Decoding
from evtype.progress import Progress, silent
from evtype.reporting import plots
from evtype.results import write_table
from evtype.runs.shipped import RunLike
from evtype.scoring import Battery, score_readers
from evtype.scoring.summary import SCORE_FILE
from evtype.settings import as_list
from evtype.worlds import Source


@explained()
def score(
    run: RunLike | Sequence[RunLike],
    out: str | Path | None = None,
    *,
    conditions: Condition | Sequence[Condition] | None = "as_trained",
    worlds: str | Path | Source | None = None,
    passive: int | None = None,
    probes: int | None = None,
    snapshots: bool = False,
    least_squares: bool = False,
    decoding: Decoding = "expectation",
    wording: str | None = None,
    plot: str | Path | None = None,
    device: str = "auto",
    progress: Progress = silent,
    **battery: Any,
) -> pd.DataFrame:
    """Test whether a model's answers have the sign of the true causal effect, world by world.

    Args:
        run: A run's folder, a shipped run such as `obs_probe`, or a Hugging Face causal language
            model by name or folder. Or a list of these, which are scored into one table.
        out: A CSV file for the result.
        conditions: Edits of the context to score under: names such as `erase_obs`, or functions
            from `Evidence` to `Evidence`. `as_trained` is no edit, and None is all standard ones.
            Of several runs, each is scored under those edits that it has records for.
        worlds: A kind of world (`trap`, `opposed`, `agreeing`, `unconfounded` or `no_effect`), a
            TOML file, a `Family` or a `Declared`. By default the run's test worlds.
        passive: The number of passive records in each context. By default the run's.
        probes: The number of experiments in each context. By default the run's.
        snapshots: Measure at step 0, at each snapshot and at the end, and add the column `step`.
        least_squares: Also score three least-squares lines: through the experiments (`ls_probes`),
            through the passive records (`ls_passive`), and through all records (`ls_pooled`).
        decoding: `expectation` reads an answer as the mean of the predicted distribution, and
            `greedy` as its likeliest tokens.
        wording: For a public model, how records are written: `table` (the default), `prose` or
            `aligned`.
        plot: A picture of the table to write: .png, .pdf or .svg.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: A function that is told a task's name, the work done and the work in all.
        **battery: Fields of `Battery`: `n_worlds` (200), `n_rep` (8 contexts for each world),
            `domain`, `seed`, `redraw`, `context_set`, `evidence` and `resolution`. For a public
            model the first two are 50 and 4.

    Returns:
        One row for each reader (the column `arm`), condition and world. `slope` is that of the
        answers against the value that the cause is set to, and `slope_true` that of the truth. The
        `verdict` is `flat` within ±0.05 of zero, and otherwise `hit` for the true sign or
        `reversed` for the other. docs/commands.md has every column.

    Example:
        evtype.summarise(evtype.score("obs_probe", conditions=["as_trained", "erase_obs"]))
    """
    runs = _listed(run, least_squares)
    batteries = [battery_for(each, worlds, passive, probes, **battery) for each in runs]
    path, plot = check_outputs([], (out, SCORE_FILE), (plot, PICTURE))
    options = (snapshots, least_squares, wording, device, progress, decoding)
    parts = []
    for each, cases, edits in zip(runs, batteries, _shared_out(conditions, batteries), strict=True):
        part = with_steps(
            (step, score_readers(readers, cases, edits, progress))
            for step, readers in readers_by_step(each, *options)
        )
        if passive is not None or probes is not None:
            part = part.assign(passive=cases.evidence.n_passive, probes=cases.evidence.n_probes)
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
    if path:
        write_table(table, path)
    if plot:
        plots.plot(table, plot)
    return table


def _listed(run: RunLike | Sequence[RunLike], least_squares: bool) -> list[Any]:
    runs = list(run) if isinstance(run, list | tuple) else [run]
    if not runs:
        raise EvtypeError("There is nothing to score; give a run, such as obs_probe.")
    if least_squares and len(runs) > 1:
        raise EvtypeError("Least squares reads one run's contexts; give it with a single run.")
    names = [run_name(each) for each in runs if isinstance(each, str | os.PathLike)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise EvtypeError(
            f"Two of the runs are called {twice[0]}, so their rows would be merged; rename a "
            "folder, or score them one at a time."
        )
    return runs


def _shared_out(
    conditions: Condition | Sequence[Condition] | None, batteries: list[Battery]
) -> list[list[Any]]:
    """Each run's conditions. If a run or a condition would go unused, scoring refuses it."""
    if conditions is None:
        return [standard_conditions(each.evidence) for each in batteries]
    given = as_list(conditions)
    suited = [
        [c for c in given if not isinstance(c, str) or acts_on(c, each.evidence)]
        for each in batteries
    ]
    unused = [c for c in given if not any(c in own for own in suited)]
    return [unused or own or given for own in suited]
