"""Put the records of a user's table before a trained model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evtype import stats
from evtype.drawing.saving import PICTURE, save_picture
from evtype.effects.tables.columns import read_columns
from evtype.effects.tables.sheets import TableLike
from evtype.effects.tables.trials import MIN_ROWS, experiment_rows
from evtype.errors import explained
from evtype.evidence import Queries
from evtype.evidence.from_table import CAUSE, OUTCOME, TableRecords, draw_contexts
from evtype.experiment.asking import CURVES, AskSettings, context_counts, unlike_training
from evtype.experiment.run import open_lab_run
from evtype.files import check_outputs
from evtype.reporting.asked import Asked
from evtype.results import write_table
from evtype.runs.shipped import RunLike
from evtype.scoring.scorer import FLAT, consult
lazy from evtype.reporting.asked_figure import draw_asked


@explained()
def ask(
    run: RunLike,
    table: TableLike,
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
    """Show a run the rows of your own table, and read off the effect that it infers from them.

    The run answers three times: from the passive rows, from the experiments, and from both. This
    shows how the model behaves. To estimate an effect, use `effect`.

    Args:
        run: A run's folder, or a shipped run such as `cured`.
        table: A table's file or a DataFrame, with one row for each unit.
        out: A CSV file for the curves of the outcome against the treatment.
        treatment: The column of the cause.
        outcome: The column that it may affect.
        experimental: The column that holds 1, true or yes where the treatment was set.
        covariates: The other columns to show to the model: their names, `all` or `none`.
        marked: The label of the experimental rows, if it is none of those three.
        n_contexts: How many contexts to draw from the rows and average over.
        plot: A picture of the curves to write: .png, .pdf or .svg.
        sheet: The sheet of a workbook, if several have the columns.
        decimal: The decimal mark, `.` or `,`, if the table's numbers could be read either way.
        seed: The seed that draws the contexts.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    Returns:
        A result with the table `.curves`, the `.model_slopes` and the least-squares `.data_slopes`
        for each kind of row, and `.verdict()`, which says which kind the model follows.

    Example:
        evtype.ask("cured", "doses.csv", treatment="dose", outcome="recovery", experimental="trial")
    """
    opened = open_lab_run(run)
    AskSettings.parse({"n_contexts": n_contexts, "seed": seed})
    out, plot = check_outputs([table], (out, CURVES), (plot, PICTURE))
    columns = read_columns(table, [treatment, outcome, experimental], covariates, sheet, decimal)
    names = [str(column.name) for column in columns.named]
    room = max(opened.config.worlds.sizes)
    values, is_set, notes = experiment_rows(columns.named, columns.covariates, marked, room)
    records = TableRecords(values, is_set, (~is_set).sum() >= MIN_ROWS)

    config, reader = opened.config, opened.reader(device)
    n_variables = min(size for size in config.worlds.sizes if size >= records.values.shape[1])
    curves, slopes, signs = [], {}, {}
    for name, counts in context_counts(config, records).items():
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
        unlike=unlike_training(config, records, n_variables),
    )
    if out:
        write_table(asked.curves, out)
    if plot:
        save_picture(draw_asked(asked), plot)
    return asked
