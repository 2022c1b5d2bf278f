"""Estimate a treatment's effect in a user's table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.drawing.saving import PAGE_FILE
from evtype.effects.abduction.network import Coupling
from evtype.effects.methods import CONTRASTS, EFFECTS, ESTIMATORS, Effects, effect_rows
from evtype.effects.report.summary import EffectSummary
from evtype.effects.tables.columns import read_columns
from evtype.effects.tables.names import shown
from evtype.effects.tables.sheets import TableLike
from evtype.errors import EvtypeError, explained, require_one_of
from evtype.files import check_outputs, write_text
from evtype.results import write_table
from evtype.runs.shipped import RunLike
from evtype.settings import choices


@explained()
def effect(
    table: TableLike,
    out: str | Path | None = None,
    *,
    treatment: str,
    outcome: str,
    covariates: str | Sequence[str],
    method: str = "auto",
    control: Any = None,
    treated: Any = None,
    coupling: str | None = None,
    knowledge: str | Sequence[str] | Path | None = None,
    run: RunLike | None = None,
    report: str | Path | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    seed: int = 0,
) -> Effects:
    """An effect for each row of the table, in order, and the average effect with its interval.

    `covariates` names columns that were measured before the treatment, or is "all" or "none".
    """
    method = method.strip().lower().replace("_", "-")
    require_one_of("method", method, ESTIMATORS)
    if coupling is not None:
        require_one_of("coupling", coupling, choices(Coupling))
        if method != "auto" and not method.endswith("-ab"):
            raise EvtypeError(f"{method} has no hidden unit to couple; leave the coupling out.")
    own = {name: v for name, v in {"knowledge": knowledge, "run": run}.items() if v is not None}
    if own and method != "partial-graph":
        raise EvtypeError(f"Only partial-graph takes --{next(iter(own))}; choose that method.")
    inputs = [table, knowledge if isinstance(knowledge, Path) else None]
    out, report = check_outputs(inputs, (out, EFFECTS), (report, PAGE_FILE))
    columns = read_columns(table, [outcome, treatment], covariates, sheet, decimal)
    (y, t), x = columns.named, columns.covariates

    estimator = ESTIMATORS[method](control=control, treated=treated, random_state=seed, **own)
    estimator.fit(y, t, X=x)
    fitted, notes = estimator.fitted_, [*columns.notes, *estimator.fitted_.notes]
    if method == "auto":
        method = f"{fitted.kind}-ab"
        if fitted.kind == "gaussian":
            notes.append(
                f"Many rows share one value of {y.name}, so medians would hide the effect."
            )
    rows = effect_rows(estimator, x, coupling)
    if not isinstance(table, pd.DataFrame):
        rows["file_row"] = x.index
    summary = EffectSummary(
        method=method,
        contrast=CONTRASTS.get(method, "median"),
        treatment=str(t.name),
        outcome=str(y.name),
        covariates=[column.name for column in fitted.design.columns],
        arms=fitted.arms and (shown(fitted.arms[0]), shown(fitted.arms[1])),
        effects=rows["effect"].to_numpy(),
        average=fitted.average,
        scores=estimator.scores_,
        notes=notes,
    )
    if out:
        write_table(rows, out)
    if report:
        from evtype.effects.report.page import render  # matplotlib is slow to import.

        write_text(report, render(summary))
    return Effects(rows, estimator, summary)
