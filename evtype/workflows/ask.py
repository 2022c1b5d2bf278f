"""Put the records of a user's table before a trained model."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from evtype import stats
from evtype.errors import EvtypeError, explained
from evtype.evidence import Queries
from evtype.evidence.ancestry import CAUSE, OUTCOME
from evtype.evidence.borrowed import Records, draw_contexts
from evtype.evidence.contexts import DEFAULT_COUNTS
from evtype.files import check_outputs
from evtype.reporting.asked import Asked
from evtype.reporting.saving import PICTURE, save_picture
from evtype.runs.shipped import RunLike
from evtype.scoring.scorer import FLAT, consult
from evtype.settings import Seed, Settings
from evtype.tables import CsvOutput, write_table
from evtype.tables.arms import OFF, ON, as_numbers, find_label, shown
from evtype.tables.columns import Table, read_columns
from evtype.workflows.config import RunConfig
from evtype.workflows.run import open_reading_run

CURVES = CsvOutput.of("evidence,treatment,outcome,draw_error")
MIN_ROWS = 3  # Of a kind, to fit a line with an interval.


class _Draws(Settings):
    n_contexts: int = Field(ge=2, le=100_000)
    seed: Seed


@explained()
def ask(
    run: RunLike,
    table: Table,
    out: str | Path | None = None,
    *,
    treatment: str,
    outcome: str,
    experimental: str,
    covariates: str | Sequence[str] = "all",
    marked: Any = None,
    n_contexts: int = 1024,
    plot: str | Path | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Asked:
    """The run's do-curve from the passive rows, from the experiments and from both.

    The column `experimental` tells the rows in which the treatment was set: they hold 1, true or
    yes, or else the label `marked`.
    """
    opened = open_reading_run(run)
    _Draws.parse({"n_contexts": n_contexts, "seed": seed})
    out, plot = check_outputs([table], (out, CURVES), (plot, PICTURE))
    columns = read_columns(table, [treatment, outcome, experimental], covariates, sheet, decimal)
    names = [str(column.name) for column in columns.named]
    records, notes = _records(
        columns.named, columns.covariates, marked, max(opened.config.worlds.sizes)
    )

    config, reader = opened.config, opened.reader(device)
    n_variables = min(size for size in config.worlds.sizes if size >= records.values.shape[1])
    curves, slopes, signs = [], {}, {}
    for name, counts in _counts(config, records).items():
        rng, resolution = np.random.default_rng(seed), config.prompt.resolution
        own = records.only(name == "experiments") if 0 in counts else records
        evidence = draw_contexts(own, counts, n_variables, n_contexts, resolution, rng)
        (centre, spread), grid = own.scale(), own.grid(resolution)
        queries = Queries.do(np.tile(grid, (n_contexts, 1)), evidence.outcome)
        x = centre[CAUSE] + spread[CAUSE] * grid
        y = centre[OUTCOME] + spread[OUTCOME] * consult(reader, evidence, queries).value
        error = y.std(0, ddof=1) / n_contexts**0.5
        curves.append({"evidence": name, "treatment": x, "outcome": y.mean(0), "draw_error": error})
        slopes[name] = np.polyfit(x, y.mean(0), 1)[0]
        # Flat means what it does in scoring: a small slope in the model's own units.
        each = np.polyfit(grid, y.T / spread[OUTCOME], 1)[0]
        noise = 2 * each.std(ddof=1) / n_contexts**0.5
        signs[name] = int(np.sign(each.mean())) * (abs(each.mean()) > max(FLAT, noise))
    pooled = np.polyfit(records.values[:, CAUSE], records.values[:, OUTCOME], 1)
    curves.append({"evidence": "least_squares", "treatment": x, "outcome": np.polyval(pooled, x)})

    kinds = {
        "passive": ~records.is_experiment,
        "experiments": records.is_experiment,
        "both": records.is_experiment | True,
    }
    asked = Asked(
        treatment=names[0],
        outcome=names[1],
        curves=pd.concat(map(pd.DataFrame, curves), ignore_index=True),
        model_slopes=slopes,
        model_signs=signs,
        data_slopes={name: stats.slope(*records.values[kinds[name], :2].T) for name in slopes},
        notes=[*columns.notes, *notes],
        unlike=_unlike_training(config, records, n_variables),
    )
    if out:
        write_table(asked.curves, out)
    if plot:
        from evtype.reporting.asked_figure import draw_asked  # matplotlib is slow to import.

        save_picture(draw_asked(asked), plot)
    return asked


def _is_experiment(marks: pd.Series, marked: Any) -> pd.Series:
    if marked is not None:
        return marks == find_label(marks, marked, "experiments'")
    labels = sorted(marks.dropna().unique())
    on = [label for label in labels if label == 1 or ON.fullmatch(str(label))]
    off = [label for label in labels if label == 0 or OFF.fullmatch(str(label))]
    if len(on + off) < len(labels):
        raise EvtypeError(
            f"Column {marks.name!r} has the labels {', '.join(map(shown, labels[:10]))}; say with "
            "--marked which is that of the experiments, or write 1 for them and 0 for the rest."
        )
    return marks.isin(on)


def _records(
    named: Sequence[pd.Series], others: pd.DataFrame, marked: Any, room: int
) -> tuple[Records, list[str]]:
    *pair, marks = named
    given, others = others.columns, others.loc[:, others.nunique() > 1]
    if 2 + others.shape[1] > room:
        raise EvtypeError(
            f"The table has too many columns: {2 + others.shape[1]} variables, where this run was "
            f"trained on at most {room}. Choose up to {room - 2} with --covariates, or give none."
        )
    roles = ["treatment", "outcome", *["covariate"] * others.shape[1]]
    coded = list(map(as_numbers, [*pair, *(others[name] for name in others)], roles))
    values, is_experiment = np.column_stack([v for v, _ in coded]), _is_experiment(marks, marked)
    notes = [note for _, note in coded if note]
    # Where only experiments are marked, an empty cell means passive. Otherwise it is a gap.
    whole = ~np.isnan(values).any(1) & (marks.notna() | (marks.nunique() < 2)).to_numpy()
    if not whole.all():
        notes.append(f"{(~whole).sum():,} rows have a gap, and are left out.")
    values, is_experiment = values[whole], is_experiment.to_numpy()[whole]
    if is_experiment.sum() < MIN_ROWS:
        raise EvtypeError(
            f"The table has {is_experiment.sum() or 'no'} experimental rows, and needs {MIN_ROWS} "
            f"without gaps. In column {marks.name!r}, write 1 where {pair[0].name} was set; if it "
            "never was, use `evtype effect`."
        )
    for column, own in [(pair[0], values[is_experiment, CAUSE]), (pair[1], values[:, OUTCOME])]:
        if np.ptp(own) == 0:
            raise EvtypeError(
                f"Column {column.name!r} has one value in the experiments; give two or more."
            )
    if (~is_experiment).sum() < MIN_ROWS:
        notes.append(f"There are under {MIN_ROWS} passive rows, so only the experiments are read.")
    varies = np.ptp(values, axis=0) > 0
    constant = given.drop(others.columns[varies[2:]])
    notes += [f"Column {name!r} never varies, and is left out." for name in constant]
    return Records(values[:, varies], is_experiment), notes


def _counts(config: RunConfig, records: Records) -> dict[str, tuple[int, int]]:
    """The numbers of passive records and of probes in each kind of context."""
    usual = DEFAULT_COUNTS["obs_probe"]
    passive, probes = config.evidence.n_passive or usual[0], config.evidence.n_probes or usual[1]
    if (~records.is_experiment).sum() < MIN_ROWS:
        return {"experiments": (0, probes)}
    return {"passive": (passive, 0), "experiments": (0, probes), "both": (passive, probes)}


def _unlike_training(config: RunConfig, records: Records, n_variables: int) -> list[str]:
    usual, mix = (config.evidence.n_passive, config.evidence.n_probes), config.mix
    trained = {usual, *product(mix.passive or usual[:1], mix.probes or usual[1:])}
    new = [name for name, counts in _counts(config, records).items() if counts not in trained]
    centre, spread = records.scale()
    x, y, *_ = scaled = ((records.values - centre) / spread).T
    set_x, its_y = x[records.is_experiment], y[records.is_experiment]
    explained = np.corrcoef(set_x, its_y)[0, 1] ** 2 if np.ptp(its_y) else 0
    pile = np.unique(y, return_counts=True)[1].max() / len(y)
    clipped, n_added = config.prompt.clipped(scaled).mean(), n_variables - len(scaled)
    skew = np.mean((y - y.mean()) ** 3) / y.std() ** 3
    checks = [
        (new, f"it never met contexts like those of: {', '.join(new)}"),
        (n_added, f"noise fills {n_added} of its {n_variables} variables"),
        (records.is_binary, "the treatment is binary, where its probes were mostly continuous"),
        (pile > 0.1 and len(y) > 20, f"{pile:.0%} of outcomes share one value"),
        (abs(skew) > 1, f"the outcome is skewed ({skew:+.1f})"),
        (clipped > 0.002, f"{clipped:.1%} of values lie beyond its numbers, and were clipped"),
        (
            explained < 0.1,
            f"the treatment explains {explained:.0%} of the outcome in the experiments, so a few "
            "rows show little and the model will understate the effect",
        ),
    ]
    return [text for applies, text in checks if applies]
