"""Read a user's file into cells, whatever its format."""

import csv
import io
import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from evtype.errors import EvtypeError, require_one_of
from evtype.tables.header import HEADER_WITHIN, header_row, no_header, under_header
from evtype.tables.names import spelled

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 10**9, 5_000_000, 5000, 10**8
MAX_UNPACKED = 5 * 10**8  # Of a workbook, whose every cell becomes a Python object.
TEXT, EXCEL = (".csv", ".tsv", ".tab", ".txt", ".dat"), (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*TEXT, *EXCEL, ".parquet", ".pq", ".dta")
SEPARATORS = ",;\t| "


def read_cells(path: str | Path, wanted: Sequence[str], sheet: str | None = None) -> pd.DataFrame:
    """The table under the header that names every `wanted` column, indexed by row in the file."""
    path, suffix = Path(path), Path(path).suffix.lower()
    if not path.is_file():
        raise EvtypeError(f"There is no file {path}; give the path of your table.")
    require_one_of("kind of table", suffix, SUFFIXES)
    if path.stat().st_size > MAX_BYTES:
        raise EvtypeError(f"{path} is over {MAX_BYTES / 1e9:g} GB; keep fewer rows or columns.")
    if sheet is not None and suffix not in EXCEL:
        raise EvtypeError(f"{path} is not a workbook, so it has no sheets; leave the sheet out.")
    try:
        if suffix in TEXT or suffix in EXCEL:
            grid = _text_grid(path, wanted) if suffix in TEXT else _sheet_grid(path, wanted, sheet)
            table = under_header(grid, wanted)
        else:
            table = pd.read_stata(path) if suffix == ".dta" else _parquet(path)
            table.index = pd.RangeIndex(1, len(table) + 1)
    except (EvtypeError, MemoryError):
        raise
    except Exception as error:  # Each format's library has exceptions of its own.
        said = str(error).strip().partition("\n")[0]
        raise EvtypeError(
            f"{path} cannot be read as {suffix} ({said}); save it again, or mend its extension."
        ) from None
    _require_size(*table.shape)
    return table.rename(columns=lambda name: " ".join(str(name).split()))


def _require_size(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise EvtypeError(
            f"The table has {n_rows:,} rows and {n_columns:,} columns. The limits are {MAX_ROWS:,} "
            f"rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells; keep fewer."
        )


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    about = read_metadata(path)
    _require_size(about.num_rows, about.num_columns)  # A small file can hold a huge table.
    table = pd.read_parquet(path)
    return table.reset_index(drop=not any(table.index.names))


def read_text(path: Path) -> str:
    usual = ["utf_8", "utf_16", "cp1252"]
    decoded = from_bytes(path.read_bytes(), cp_isolation=usual, threshold=1).best()
    if decoded is None:
        raise EvtypeError(f"{path} is not text in a usual encoding; save it as UTF-8.")
    return str(decoded).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _text_grid(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    text = read_text(path)
    lines = list(islice(io.StringIO(text[: 10**7]), HEADER_WITHIN))
    tops = {
        separator: [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        ]
        for separator in SEPARATORS
    }
    headed = [(each, top, header_row(top, wanted)) for each, top in tops.items()]
    separator, top, first = next((found for found in headed if found[2] is not None), headed[0])
    if first is None:
        raise no_header(list(tops.values())[:-1], wanted)
    width = max(map(len, top[first:]))
    _require_size(text.count("\n"), width)
    # Read as text, since only a whole column shows how its numbers are written.
    grid = pd.read_csv(
        io.BytesIO(text[sum(map(len, lines[:first])) :].encode()),
        sep=r"\s+" if separator == " " else separator,
        names=range(width + 1),
        index_col=False,
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    grid = grid.set_axis(grid.index + first).apply(lambda column: column.str.strip())
    overflow = grid.iloc[:, len(top[first]) :].ne("").any(axis=1)
    if overflow.any():
        raise EvtypeError(
            f"Row {overflow.idxmax() + 1} has more cells than the header. Name every column, and "
            f"put quotes round any cell that holds a {separator!r}."
        )
    return grid.where(grid != "")


def _sheet_grid(path: Path, wanted: Sequence[str], sheet: str | None) -> pd.DataFrame:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as packed:
            if sum(part.file_size for part in packed.infolist()) > MAX_UNPACKED:
                raise EvtypeError(
                    f"{path} holds over {MAX_UNPACKED // 10**6} MB once unpacked; save the sheet "
                    "as CSV or Parquet."
                )
    options = {"header": None, "dtype": object, "keep_default_na": False}
    with pd.ExcelFile(path, engine="calamine") as book:
        names = [
            name for name in book.sheet_names if sheet is None or spelled(name) == spelled(sheet)
        ]
        if not names:
            require_one_of("sheet", sheet, book.sheet_names)
        grids = {name: pd.read_excel(book, name, **options) for name in names}
    tops = {name: grid.head(HEADER_WITHIN).to_numpy().tolist() for name, grid in grids.items()}
    fitting = [name for name, top in tops.items() if header_row(top, wanted) is not None]
    if not fitting:
        raise no_header(tops.values(), wanted)
    if len(fitting) > 1:
        raise EvtypeError(
            f"The sheets {', '.join(fitting)} all have these columns; choose a sheet."
        )
    grid = grids[fitting[0]].map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    return grid.where(grid != "")
