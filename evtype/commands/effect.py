"""Estimate a treatment's effect in a user's table."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evtype.drawing.saving import PAGE_FILE, PICTURE, save_picture
from evtype.effects.abduction.network import Coupling
from evtype.effects.estimator import TableWarning
from evtype.effects.methods import COLUMNS, EFFECTS, ESTIMATORS, effect_rows, with_groups
from evtype.effects.report.summary import Effects
from evtype.effects.report.tables import subgroups
from evtype.effects.tables.columns import Coding, read_columns
from evtype.effects.tables.sheets import TableLike
from evtype.effects.tables.subgroups import subgroup_labels
from evtype.effects.tables.trials import experiment_marks
from evtype.errors import EvtypeError, explained, require_one_of
from evtype.files import check_outputs, write_text
from evtype.progress import Progress, silent
from evtype.results import write_table
from evtype.runs.shipped import RunLike
from evtype.settings import choices
lazy from evtype.effects.report import page


def _require_names(**options: Any) -> None:
    for option, given in options.items():
        if isinstance(given, pd.Series | np.ndarray) and np.asarray(given).dtype.kind in "bf":
            raise EvtypeError(f"{option} takes names of columns; put those values in the table.")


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
    target: str = "all",
    by: str | Sequence[str] | None = None,
    cluster: str | None = None,
    weights: str | None = None,
    experimental: str | None = None,
    marked: Any = None,
    categorical: str | Sequence[str] = (),
    missing: Any = None,
    coupling: str | None = None,
    knowledge: str | Sequence[str] | Path | None = None,
    run: RunLike | None = None,
    report: str | Path | None = None,
    plot: str | Path | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Effects:
    """An effect for each row of the table, in order, and the average effect with its interval.

    Args:
        table: A CSV, TSV, Parquet, Excel or Stata file, or a DataFrame.
        out: A CSV file for the rows' effects.
        treatment: The column of the treatment.
        outcome: The column of the outcome.
        covariates: Columns that were measured before the treatment, or "all" or "none".
        method: `auto`, which is a stack of models, or another that `evtype effect --help` lists.
        control: The label of the control arm.
        treated: The label of the treated arm.
        target: Whose effects are averaged: "all", "treated" or "overlap".
        by: Subgroups, each of which gets an average and an interval: a column, a threshold such
            as "age>60", or several of these.
        cluster: A column whose labels mark rows that may depend on each other.
        weights: A column of sampling weights.
        experimental: A column that holds 1, true or yes in the rows of a randomised trial.
        marked: The label of the trial's rows in that column, if it is none of those three.
        categorical: Columns whose numbers are labels.
        missing: Numbers that stand for a missing value, such as -999.
        coupling: Adds each row's chance of benefit under this assumption, such as `shared_noise`.
        knowledge: For partial-graph: statements such as "age -> income", or a file of them.
        run: For partial-graph: the folder of a network that you trained.
        report: An HTML page to write.
        plot: A picture to write: .png, .pdf or .svg.
        sheet: The sheet of a workbook, if several have the columns.
        decimal: The decimal mark, `.` or `,`, if the table's numbers could be read either way.
        seed: The seed of every random choice.
        progress: A function that is told a task's name, the work done and the work in all.

    Returns:
        A result that prints as the report, with the tables `.rows`, `.averages`, `.subgroups`,
        `.curve` and `.balance`, and the fitted `.estimator`.

    Example:
        found = evtype.effect("survey.csv", treatment="course", outcome="score", covariates="age")
        print(found.estimator.ate_interval(), found.balance, found.rows)
    """
    _require_names(by=by, covariates=covariates, categorical=categorical)
    method = str(method).strip().lower().replace("_", "-")
    target = str(target).strip().lower()
    require_one_of("method", method, ESTIMATORS)
    if coupling is not None:
        require_one_of("coupling", coupling, choices(Coupling))
        if method != "auto" and not method.endswith("-ab"):
            raise EvtypeError(
                f"{method} takes no --coupling; leave it out, or use auto or an -ab method."
            )
    own = {name: v for name, v in {"knowledge": knowledge, "run": run}.items() if v is not None}
    if own and method != "partial-graph":
        raise EvtypeError(f"Only partial-graph takes --{next(iter(own))}; choose that method.")
    if experimental is not None and (method != "auto" or coupling):
        raise EvtypeError(
            "--experimental works with no other method than the default, and with no --coupling; "
            "leave those out."
        )
    if marked is not None and experimental is None:
        raise EvtypeError("--marked names a label in the --experimental column; give that too.")
    inputs = [table, knowledge if isinstance(knowledge, Path) else None]
    out, report, plot = check_outputs(inputs, (out, EFFECTS), (report, PAGE_FILE), (plot, PICTURE))

    roles = {"groups": cluster, "sample_weight": weights, "experimental": experimental}
    roles = {role: name for role, name in roles.items() if name is not None}
    named = [outcome, treatment, *map(str, roles.values())]
    coding = Coding(categorical, missing, cluster, () if by is None else by)
    (y, t, *others), x, notes, gap_codes, splits = read_columns(
        table, named, covariates, sheet, decimal, coding
    )
    given = dict(zip(roles, others, strict=True))
    if splits:
        name = subgroup_labels(x, splits).name  # Too many are refused before the fit.
        notes += [f"The columns that make the subgroups ({name}) are covariates too."]
    if (marks := given.get("experimental")) is not None:
        if marks.name in x:
            raise EvtypeError(f"Column {marks.name!r} is given twice; give each column one role.")
        if marked is not None:
            given["experimental"] = experiment_marks(marks, marked)
    if "groups" in given and (name := given["groups"].name) not in x:
        mend = f"If it may affect both the treatment and the outcome, list {name!r} as a covariate."
        notes += [f"Column {name!r} sets the intervals' clusters, and is not adjusted for. {mend}"]

    arms = {"control": control, "treated": treated}
    estimator = ESTIMATORS[method](**arms, target=target, random_state=seed, **own)
    with warnings.catch_warnings(action="ignore", category=TableWarning):  # The report has them.
        fitted = estimator.fit(y, t, X=x, **given, progress=progress).fitted_
    estimator.fitted_ = fitted.replace(gap_codes={n: gap_codes[n] for n in x if n in gap_codes})
    if not estimator.scores_ and (roles or splits or target != "all"):
        raise EvtypeError(
            "--by, --cluster, --weights and --target act on the average effect, which "
            "partial-graph does not give for a dose, or if the knowledge rules out an effect; "
            "leave them out, or use the default method."
        )
    if coupling and len(fitted.arms or ()) != 2:
        raise EvtypeError("--coupling needs two arms; name them with --control and --treated.")
    notes += fitted.notes
    if not (seen := fitted.design.without_unseen(x)).equals(x):
        notes.append(
            "Some rows outside the fit have a label that no fitted row has; it counts as missing."
        )
    rows = effect_rows(estimator, seen, coupling).rename(
        columns={"effect": COLUMNS.get(method, "effect")}
    )
    if not isinstance(table, pd.DataFrame):
        rows["file_row"] = x.index[rows["row"] - 1]
    groups = subgroup_labels(x.iloc[estimator.sample_.averaged], splits) if splits else None
    rows = with_groups(rows, estimator.sample_, groups)
    found = Effects(rows, estimator, method, subgroups(estimator, groups), notes)
    if out:
        write_table(rows, out)
    if report or plot:
        if report:
            write_text(report, page.render(found))
        if plot:
            save_picture(page.picture(found), plot)
    return found
