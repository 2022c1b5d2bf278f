"""Measure how many experiments one passive record counts for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.drawing.saving import PICTURE
from evtype.errors import EvtypeError, explained
from evtype.experiment.readers import battery_for, readers_by_step, with_steps
from evtype.files import check_outputs
from evtype.progress import Progress, silent
from evtype.reporting import plots
from evtype.results import write_table
from evtype.runs.shipped import RunLike
from evtype.scoring import Battery, Reader
from evtype.scoring.weight import WEIGHT_FILE, weigh_readers
from evtype.worlds import Declared, Family, Source, load_worlds


@explained()
def weigh(
    run: RunLike | Reader | Mapping[str, Reader],
    out: str | Path | None = None,
    *,
    worlds: str | Path | Source | Sequence[str | Path] = ("trap", "agreeing", "unconfounded"),
    passive: int | None = None,
    probes: int | None = None,
    snapshots: bool = False,
    least_squares: bool = False,
    wording: str | None = None,
    plot: str | Path | None = None,
    device: str = "auto",
    progress: Progress = silent,
    **battery: Any,
) -> pd.DataFrame:
    """Measure how many experiments one passive record counts for in a model's answers.

    The model's slope in each context is fitted by least squares that gives an experiment the weight
    1, and a passive record the weight w. So w is 1 for a model that treats the two alike, and 0 for
    one that ignores passive records.

    Args:
        run: A run, a Hugging Face causal language model by name or folder, a reader (see
            `score_readers`), or several readers by name.
        out: A CSV file for the result.
        worlds: Kinds of world or TOML files, or one `Family` or `Declared`.
        passive: The passive records in each context. By default the run's number, or 4 if it has
            none.
        probes: The experiments in each context. By default the run's number, or 2 if it has none.
        snapshots: Measure at step 0, at each snapshot and at the end, and add the column `step`.
        least_squares: Also weigh the three least-squares readers, as for `score`.
        wording: For a public model, how records are written: `table` (the default), `prose` or
            `aligned`.
        plot: A picture of the table to write: .png, .pdf or .svg.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: A function that is told a task's name, the work done and the work in all.
        **battery: Fields of `Battery`: `n_worlds` (200 of each kind), `n_rep` (8 contexts for each
            world), `domain`, `seed`, `context_set`, `evidence` and `resolution`.

    Returns:
        The `weight`, its 95% interval and its `fit` (R²), for each reader and kind of world, and by
        how far the two kinds of record disagree within a context.

    Example:
        evtype.weigh("obs_probe", worlds="trap", n_worlds=50).query("disagreement == 'all'")
    """
    path, plot = check_outputs([], (out, WEIGHT_FILE), (plot, PICTURE))
    if 0 in (passive, probes):
        raise EvtypeError("A weight compares two kinds of record; give at least one of each.")
    sources: Any = [worlds] if isinstance(worlds, str | Path | Family | Declared) else worlds
    batteries = {}
    for each in sources:
        if callable(run) or isinstance(run, Mapping):
            own = Battery.parse({"worlds": load_worlds(each), **battery})
        else:
            own = battery_for(run, each, **battery)
        counts = own.evidence.n_passive or 4, own.evidence.n_probes or 2
        evidence = own.evidence.with_counts(
            counts[0] if passive is None else passive, counts[1] if probes is None else probes
        )
        name = Path(each).stem if isinstance(each, str | Path) else "given"
        if name in batteries:
            raise EvtypeError(f"Two of the worlds are called {name}; give each once.")
        if name == "all":
            raise EvtypeError(f"The table uses the name all for pooled worlds; rename {each}.")
        batteries[name] = own.replace(evidence=evidence)
    if not batteries:
        raise EvtypeError("There are no worlds to weigh on; give a kind, such as trap.")
    found = readers_by_step(run, snapshots, least_squares, wording, device, progress)
    table = with_steps(
        (step, weigh_readers(readers, batteries, progress)) for step, readers in found
    )
    table = table.assign(passive=evidence.n_passive, probes=evidence.n_probes)
    if path:
        write_table(table, path)
    if plot:
        plots.plot(table, plot)
    return table
