"""`sweep.csv`, which gathers the rows of every grid that was run in one folder."""

import io
import json
from contextlib import suppress
from pathlib import Path

import pandas as pd
from filelock import FileLock

from evtype.errors import EvtypeError
from evtype.results import write_table
from evtype.runs.folder import LOCK, MANIFEST, read_manifest
from evtype.settings import flatten

RESULTS = "sweep.csv"
FIRST_COLUMNS = ["cell", "status", "error"]
ROW_KEYS = ("cell", "status", "condition", "knowledge")


def _as_text(source: Path | io.StringIO) -> pd.DataFrame:
    """Rows that are only carried over must not be parsed and rounded again."""
    return pd.read_csv(source, dtype=str, keep_default_na=False)


def earlier_rows(out: Path) -> pd.DataFrame:
    path = out / RESULTS
    try:
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return pd.DataFrame(columns=FIRST_COLUMNS, dtype=str)
        if set(FIRST_COLUMNS) <= set((table := _as_text(path)).columns):
            return table
    except OSError as error:
        raise EvtypeError(f"Cannot use {path}: {error.strerror}; choose another --out.") from None
    except ValueError:
        pass
    raise EvtypeError(
        f"{path} exists and is not a sweep's table; move it, or choose another --out."
    )


def add_rows(out: Path, rows: pd.DataFrame) -> None:
    """These rows replace those of their cells. Other rows stay, and so do a user's own columns."""
    new = _as_text(io.StringIO(rows.to_csv(index=False, float_format="%.8g")))
    try:
        out.mkdir(parents=True, exist_ok=True)
        held = FileLock(out / LOCK).acquire()  # Another grid may be finishing too.
    except OSError as error:
        raise EvtypeError(f"Cannot write to {out}: {error.strerror}; choose another.") from None
    with held:
        old = earlier_rows(out)
        settings = _settings(out, {*old["cell"], *new["cell"]})
        keys = [key for key in ROW_KEYS if key in old and key in new]
        added = [name for name in old if name not in new and name not in settings]
        table = new.merge(old[[*keys, *added]].drop_duplicates(keys), how="left", on=keys)
        if len(others := old[~old["cell"].isin(new["cell"])]):
            table = _with_differences(pd.concat([others, table], ignore_index=True), settings)
        write_table(table, out / RESULTS)


def _settings(out: Path, cells: set[str]) -> pd.DataFrame:
    """A row for each cell whose run is there."""
    found = {}
    for cell in sorted(cells):
        with suppress(EvtypeError):
            stored = flatten(read_manifest(out / "runs" / cell / MANIFEST).settings)
            found[cell] = {k: v if isinstance(v, str) else json.dumps(v) for k, v in stored.items()}
    return pd.DataFrame.from_dict(found, orient="index")


def _with_differences(table: pd.DataFrame, settings: pd.DataFrame) -> pd.DataFrame:
    """Grids may differ in more than their cells' names say, so show each setting that varies."""
    for name, values in settings.items():
        if name in table or values.nunique(dropna=False) > 1:
            given = table.get(name, pd.Series("", table.index)).fillna("")
            table = table.assign(**{name: given.where(given != "", table["cell"].map(values))})
    return table
