"""Read a user's CSV file of pairs or of edges, with every cell exactly as it was written."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from evtype.errors import EvtypeError
from evtype.files import is_file, read_text

MAX_BYTES, MAX_COLUMNS, HEADER_WITHIN = 2 * 10**8, 1000, 100


def column_name(column: object) -> str:
    return " ".join(str(column).split()).lower()


def require_file(path: Path, what: str) -> None:
    if not is_file(path):
        raise EvtypeError(f"There is no file {path}; give the path of your {what}.")
    if path.stat().st_size > MAX_BYTES:
        raise EvtypeError(f"{path} is over {MAX_BYTES // 10**6} MB; keep fewer {what}.")


def read_delimited(path: Path, needed: Sequence[str], max_rows: int) -> pd.DataFrame:
    """The header is the first line that names the `needed` columns, and it shows the separator."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    text = io.StringIO(read_text(path))
    for start in range(HEADER_WITHIN):
        position, line = text.tell(), text.readline()
        if separator := _separator(line, needed):
            text.seek(position)
            return _rows(text, separator, path, start, max_rows)
    raise EvtypeError(
        f"{path} has no header that names the columns {' and '.join(needed)}; add one."
    )


def _separator(line: str, needed: Sequence[str]) -> str | None:
    for separator in ",;\t|":
        cells = line.split(separator, MAX_COLUMNS)
        if set(needed) <= {column_name(cell).strip('"') for cell in cells}:
            return separator
    return None


def _rows(text: io.StringIO, separator: str, path: Path, start: int, most: int) -> pd.DataFrame:
    reader, rows = csv.reader(text, delimiter=separator, strict=True), []
    too_large = (
        f"{path} is over the limit of {most:,} rows and {MAX_COLUMNS:,} columns; keep fewer."
    )
    try:
        header = next(reader)
        if len(header) > MAX_COLUMNS:
            raise EvtypeError(too_large)
        n_named = max((n + 1 for n, name in enumerate(header) if name.strip()), default=0)
        names = [*map(column_name, header[:n_named])]
        for cells in (cells for cells in reader if any(map(str.strip, cells))):
            if len(cells) < n_named or any(map(str.strip, cells[n_named:])):
                raise csv.Error(f"it has {len(cells)} cells, and the header {n_named}")
            # Files that were joined end to end repeat their header.
            if any(column_name(cell) != name for cell, name in zip(cells, names, strict=False)):
                rows.append(cells[:n_named])
            if len(rows) > most:
                raise EvtypeError(too_large)
    except csv.Error as error:
        raise EvtypeError(
            f"Line {start + reader.line_num} of {path} cannot be read: {error}. Put quotes round "
            f"any text that holds a {separator!r} or a quote mark, and double each quote in it."
        ) from None
    return pd.DataFrame(rows, columns=header[:n_named], dtype=object)
