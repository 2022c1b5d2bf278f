"""Pick the columns of a user's table by their roles, and account for the rest."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evtype.effects.tables.cells import DATE, NUMBER, coded, matches, one_spelling, tidy, typed
from evtype.effects.tables.codes import without_codes
from evtype.effects.tables.names import find_column, listing, spelled
from evtype.effects.tables.rows import refuse_totals
from evtype.effects.tables.sheets import TableLike, read_cells
from evtype.effects.tables.subgroups import Split
from evtype.errors import EvtypeError, require_one_of
from evtype.settings import as_list

ID_NAME = r"(?i:(.*[ _.-])?id|id[ _.-].*|row([ _]?(names?|number))?|unnamed: \d+|#)|.*[a-z]I[Dd]"
COUNTER = r"(index|counter|serial|obs|case|record|patient|subject|participant|column \d+)?"
COUNTER_NAME = COUNTER + r"[ _]?(n|no|nr|number)?\.?"
CODE = r"(?:\D+|[a-z][-\w]*|\S+@\S+|[-\da-f]{16,})"  # Text in which no quantity can hide.


class Columns(NamedTuple):
    """Typed columns under the table's own names, indexed by row in the file."""

    named: list[pd.Series]
    covariates: pd.DataFrame
    notes: list[str]
    gap_codes: dict[str, list[float]]
    splits: list[Split]


class Coding(NamedTuple):
    """What only `effect` is told: which numbers are labels or missing, and how rows are grouped."""

    categorical: str | Sequence[str] = ()
    missing: Any = None
    cluster: str | None = None
    by: str | Sequence[str] = ()


def read_columns(
    table: TableLike,
    named: Sequence[str],
    covariates: str | Sequence[str],
    sheet: str | None = None,
    decimal: str | None = None,
    coding: Coding | None = None,
) -> Columns:
    """`named` starts with the treatment and the outcome, in either order. `covariates` is "none",
    or names in a list or joined by commas. After "all", a name is kept and -name is left out."""
    require_one_of("decimal mark", decimal or ".", [".", ","])
    cells, notes, separator = read_cells(table, named := list(map(str, named)), sheet)
    cells = cells.set_axis(names := list(map(str, cells.columns)), axis=1)
    if cells.empty:
        raise EvtypeError("The table has a header but no rows; give one with a row for each unit.")
    splits = [Split.of(each, names) for each in _listed(coding.by, names)] if coding else []
    n_roles, named = len(named), [*named, *dict.fromkeys(split.column for split in splits)]
    chosen, others = _chosen(names, named, covariates, len(named) if coding is None else 2)
    labels, gap_codes = [], {}  # type: ignore[var-annotated]
    if coding:
        labels = [find_column(name, names) for name in _listed(coding.categorical, names)]
        if odd := [name for name in labels if name not in [*chosen[1:], *others]]:
            raise EvtypeError(
                f"Column {odd[0]!r} is not a covariate; take it out of --categorical."
            )
    ids = [name for name in others if name not in labels and _is_identifier(cells[name])]
    chosen += [name for name in others if name not in ids]
    own = cells[list(dict.fromkeys(chosen))]
    adjusted = list(dict.fromkeys(chosen[len(named) :] + chosen[n_roles : len(named)]))
    if coding:
        labels += coded(own) + (
            [] if coding.cluster is None else [find_column(str(coding.cluster), names)]
        )
    # Semicolons go with decimal commas, so there a point in 1.250 is not taken on trust.
    found = typed(own, decimal, "" if separator == ";" else ".", set(labels) - set(chosen[:2]))
    if coding:
        found, gap_codes, more = without_codes(found, coding.missing)
        notes += more
        for name in (name for name in adjusted if found[name].dtype != float):
            found[name] = one_spelling(found[name])
            distinct = listing(sorted(found[name].dropna().unique()))
            notes.append(f"Column {name!r} is read as labels: {distinct}.")
    roles = [one_spelling(found[name]) for name in chosen[:n_roles]]
    refuse_totals(cells, pd.concat(roles[:2], axis=1))
    roles[1] = roles[1].astype("category") if chosen[1] in labels else roles[1]
    source = "" if isinstance(table, pd.DataFrame) else f" from {Path(table).name}"
    notes = [f"Read {len(found):,} rows{source}, in the columns {listing([*own], 20)}.", *notes]
    notes += [f"Column {name!r} looks like a row identifier, and is left out." for name in ids]
    if unused := [name for name in names if name not in chosen + ids]:
        notes.append(f"Left out the columns that were not asked for: {listing(unused, 20)}.")
    return Columns(roles, found[adjusted], notes, gap_codes, splits)


def _listed(given: str | Sequence[str], names: list[str]) -> list[str]:
    if not isinstance(given, str):
        return list(map(str, as_list(given)))
    is_one = spelled(given) in map(spelled, names)
    return [given] if is_one else [name.strip() for name in given.strip(", ").split(",")]


def _chosen(
    names: list[str], named: Sequence[str], covariates: str | Sequence[str], n_sole: int
) -> tuple[list[str], list[str]]:
    """The columns that are asked for by name, and those that "all" adds."""
    is_all, listed = False, _listed(covariates, names)
    if isinstance(covariates, str):
        is_all = spelled(listed[0]) == "all"
        listed = listed[is_all or spelled(covariates) == "none" :]
    shut = [name for name in listed if is_all and name.startswith("-")]
    chosen = [find_column(name, names) for name in (*named, *listed) if name not in shut]
    given = chosen + [find_column(name[1:], names) for name in shut]
    # A column with a lesser role, such as the cluster, may be a covariate too.
    apart = given[: len(named)], given[:n_sole] + given[len(named) :]
    if twice := next((name for some in apart for name in some if some.count(name) > 1), None):
        raise EvtypeError(f"Column {twice!r} is given twice; give each column one role.")
    return chosen, [find_column(name, names) for name in names if is_all and name not in given]


def _is_identifier(column: pd.Series) -> bool:
    """Doubt is refused, since keeping row numbers can do as much harm as losing a confounder."""
    if column.dtype.kind in "biuf" and (
        (column.head(1000).astype(float) % 1 > 0).any() or column.nunique() <= len(column) / 2
    ):
        return False  # As below, without the cost of writing the numbers out.
    name, start = str(column.name), tidy(column.dropna().head(1000))
    is_named, is_whole = re.fullmatch(ID_NAME, name), matches(start, r"\d+(\.0*)?").all()
    is_quantity = matches(start, f"(?:{NUMBER['.']}|{NUMBER[',']}|{DATE})").mean() > 0.5
    has_fractions = matches(start, r"-?\d*[.,]\d*[1-9]\d*").any()
    if has_fractions if is_named else is_quantity and not is_whole:
        return False
    if (text := tidy(column)).nunique() <= max(2 if is_named else 10, len(column) / 2):
        return False
    if is_whole and not is_named:
        # Row numbers nearly fill their range. An income may be unique too, but is spread out.
        numbers = pd.to_numeric(text, errors="coerce")
        if not text.is_unique or numbers.max() - numbers.min() > 2 * len(text):
            return False
        is_named = re.fullmatch(COUNTER_NAME, spelled(name))
    if text.is_unique and (is_named or (not is_whole and matches(text, CODE).all())):
        return True
    raise EvtypeError(
        f"Column {name!r} differs in most rows ({listing([*start[:3]])}), as an identifier would. "
        f"Leave it out with --covariates 'all,-{name}', or keep it with 'all,{name}' and any "
        "quantities in it written as plain numbers."
    )
