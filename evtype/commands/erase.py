"""Score a run with its evidence edited."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.commands.score import score
from evtype.evidence import Condition
from evtype.runs.shipped import RunLike


def erase(
    run: RunLike | Sequence[RunLike],
    out: str | Path | None = None,
    *,
    conditions: Condition | Sequence[Condition] | None = None,
    plot: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Score a run with its records erased, added to, scrambled, relabelled and reordered.

    Args:
        run: A run's folder, a shipped run such as `obs_probe`, or a Hugging Face causal language
            model by name or folder. Or a list of these.
        out: A CSV file for the result, which has one row for each world and condition.
        conditions: The edits of the context to score under, as for `score`. By default these are
            all the standard ones that have records to act on.
        plot: A picture of the table to write: .png, .pdf or .svg.
        **options: The other arguments of `score`: `worlds`, `passive`, `probes`, `snapshots`,
            `least_squares`, `decoding`, `wording`, `device`, `progress`, and the fields of
            `Battery`, such as `n_worlds`, `n_rep`, `domain`, `seed` and `redraw`.

    Example:
        evtype.summarise(evtype.erase("obs_probe", n_worlds=20))
    """
    return score(run, out, conditions=conditions or None, plot=plot, **options)
