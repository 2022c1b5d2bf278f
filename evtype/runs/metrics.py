"""A run's table of metrics, which has no rows before the first measurement."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from evtype.results import read_table

FIRST_COLUMNS = ["step", "loss", "seconds"]


def no_metrics() -> pd.DataFrame:
    return pd.DataFrame(columns=FIRST_COLUMNS, dtype=float)


def read_metrics(path: Path, numbers: Sequence[str] = ()) -> pd.DataFrame:
    """If there are rows, they must also have the columns `numbers`."""
    if path.is_file() and len(path.read_bytes().strip().splitlines()) < 2:
        return no_metrics()
    return read_table(path, numbers=[*FIRST_COLUMNS, *numbers])
