"""The reader as a public call, for tables that must be joined or changed before a fit."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from evtype.effects.tables.columns import Coding, read_columns
from evtype.effects.tables.sheets import TableLike
from evtype.errors import explained


@explained()
def read_table(
    table: TableLike,
    *,
    treatment: str,
    outcome: str,
    covariates: str | Sequence[str] = "all",
    categorical: str | Sequence[str] = (),
    missing: Any = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """A table as `evtype.effect` reads it: without titles and totals, in numbers and tidy labels.

    Args:
        table: A CSV, TSV, Parquet, Excel or Stata file, or a DataFrame.
        treatment: The column of the treatment. With the outcome, it finds the header and totals.
        outcome: The column of the outcome.
        covariates: The other columns to read: their names, "all" or "none".
        categorical: Columns whose numbers are labels.
        missing: Numbers that stand for a missing value, such as -999.
        sheet: The sheet of a workbook, if several have the columns.
        decimal: The decimal mark, `.` or `,`, if the table's numbers could be read either way.

    Returns:
        The outcome, the treatment and the covariates, indexed by their row in the file.
        `.attrs["notes"]` says what was left out, and why.

    Example:
        records = read_table("clinic.xlsx", treatment="On drug", outcome="Pressure")
        print(records.attrs["notes"])
    """
    coding = Coding(categorical, missing)
    found = read_columns(table, [outcome, treatment], covariates, sheet, decimal, coding)
    cleaned = pd.concat([*found.named, found.covariates], axis=1)
    cleaned.attrs = {"notes": found.notes}
    return cleaned
