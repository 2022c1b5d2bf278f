"""Read a user's file into cells, whatever its format."""

import csv
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import read_metadata

from evtype.effects.tables.cells import TEXT
from evtype.effects.tables.header import HEADER_WITHIN, headers, under_header
from evtype.effects.tables.names import listing, spelled
from evtype.errors import EvtypeError, require_one_of

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 10**9, 5_000_000, 5000, 10**8
MAX_UNPACKED = 5 * 10**8  # Of a workbook, whose every cell becomes a Python object.
DELIMITED, EXCEL = (".csv", ".tsv", ".tab", ".txt", ".dat"), (".xlsx", ".xlsm", ".xls", ".ods")
Cells = tuple[pd.DataFrame, list[str], str]  # The table, notes on it, and any separator.


def read_cells(path: str | Path, wanted: Sequence[str], sheet: str | None = None) -> Cells:
    """The table under the header that names every `wanted` column, indexed by row in the file."""
    path, suffix = Path(path), Path(path).suffix.lower()
    try:
        if not path.is_file():
            raise EvtypeError(f"There is no file {path}; give the path of your table.")
        require_one_of("kind of table", suffix, (*DELIMITED, *EXCEL, ".parquet", ".pq", ".dta"))
        if path.stat().st_size > MAX_BYTES:
            raise EvtypeError(f"{path} is over {MAX_BYTES / 1e9:g} GB; keep fewer rows or columns.")
        if suffix in DELIMITED + EXCEL:
            return _workbook(path, wanted, sheet) if suffix in EXCEL else _delimited(path, wanted)
        table, notes = _stata(path) if suffix == ".dta" else (_parquet(path), [])
    except (EvtypeError, MemoryError):
        raise
    except Exception as error:  # Each format's library has exceptions of its own.
        said = str(error).strip().partition("\n")[0]
        mend = "mend its path or permissions" if getattr(error, "errno", 0) else "check its format"
        raise EvtypeError(f"{path} cannot be read as {suffix} ({said}); {mend}.") from None
    return table.set_axis(range(1, len(table) + 1)), notes, ""


def _require_size(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise EvtypeError(
            f"The table has {n_rows:,} rows and {n_columns:,} columns. The limits are {MAX_ROWS:,} "
            f"rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells; keep fewer."
        )


def _parquet(path: Path) -> pd.DataFrame:
    about = read_metadata(path)
    _require_size(about.num_rows, about.num_columns)  # A small file can hold a huge table.
    table = pd.read_parquet(path)
    return table.reset_index(drop=not any(table.index.names), allow_duplicates=True)


def _stata(path: Path) -> tuple[pd.DataFrame, list[str]]:
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as file:
        table, label_sets, notes = file.read(), file.value_labels(), []
    _require_size(*table.shape)
    # pandas has no public way to tell which set of labels a column uses.
    for name, labels in zip(table.columns, map(label_sets.get, file._lbllist), strict=True):
        if labels and table[name].dropna().isin(labels).all():
            uses = Counter(map(spelled, labels.values()))  # Codes that share a label stay apart.
            own = {code: s + f" ({code})" * (uses[spelled(s)] > 1) for code, s in labels.items()}
            table[name] = table[name].map(own)
        elif labels:
            some = listing([f"{code} = {label}" for code, label in labels.items()])
            notes.append(f"Column {name!r} labels only some values ({some}), so it is numbers.")
    return table, notes


def _workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Cells:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as packed:
            if sum(part.file_size for part in packed.infolist()) > MAX_UNPACKED:
                limit = f"{MAX_UNPACKED // 10**6} MB once unpacked"
                raise EvtypeError(f"{path} holds over {limit}; save the sheet as CSV or Parquet.")
    with pd.ExcelFile(path, engine="calamine") as book:
        names = [n for n in book.sheet_names if sheet is None or spelled(n) == spelled(sheet)]
        require_one_of("sheet", names[0] if names else sheet, book.sheet_names)
        grids = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    tops = {name: grid.head(HEADER_WITHIN).to_numpy() for name, grid in grids.items()}
    if len(headed := headers(tops, wanted)) > 1:
        raise EvtypeError(f"The sheets {listing([*headed])} all have these columns; give --sheet.")
    name, first = headed.popitem()
    _require_size(*grids[name].shape)
    grid = grids[name][first:].map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    table, notes = under_header(grid.set_axis(grid.index + 1).astype(object), wanted)
    return table, [f"Only the sheet {name!r} is read.", *notes], ""


def read_text(path: Path) -> str:
    from bs4 import UnicodeDammit  # Slow to import, and most commands read no text.

    # It obeys a byte-order mark, and otherwise takes the first of these that fits every byte.
    found = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252", "latin-1"])
    return re.sub("\r\n?", "\n", str(found.unicode_markup).replace("\0", ""))


def _records(text: str, separator: str) -> Iterator[list[str]]:
    lines = (line[0] for line in re.finditer(".*\n|.+", text))
    if separator == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _grid(records: Iterator[list[str]]) -> pd.DataFrame:
    """Unlike pandas' own parser, this tells an empty cell from one that the row lacks: a NaN."""
    blocks = iter(lambda: list(islice(records, 200)), [])  # Python's strings are bulky.
    rows = pa.concat_arrays([pa.array(block, pa.list_(pa.string())) for block in blocks])
    starts, sizes = rows.offsets.to_numpy()[:-1], rows.value_lengths().to_numpy()
    _require_size(len(rows) - 1, sizes.max())
    cells = (rows.values.take(pa.array(starts + n, mask=n >= sizes)) for n in range(sizes.max()))
    return pd.DataFrame({at: pd.array(column, TEXT) for at, column in enumerate(cells)})


def _delimited(path: Path, wanted: Sequence[str]) -> Cells:
    csv.field_size_limit(MAX_BYTES)  # An open quote is then refused below, with its row.
    text = read_text(path)
    start = "\n".join(text[: 10**7].split("\n", HEADER_WITHIN)[:HEADER_WITHIN])
    tops = {separator: list(_records(start, separator)) for separator in ",;\t| "}
    separator, first = next(iter(headers(tops, wanted).items()))
    _require_size(text.count("\n") - first - 1, width := len(tops[separator][first]))
    records, has_quotes = islice(_records(text, separator), first, None), '"' in text
    del text  # So that it is freed once the records are read.
    grid = _grid(records)
    grid.index += first + 1
    for at, column in grid.items():
        # A lone quote, such as a ditto mark, makes one cell of the rows up to the next quote.
        cells = column[column.str.contains("\n")] if has_quotes else column[:0]
        is_wide = cells.str.count(f"[{separator}]") >= width - 1
        is_deep = cells.str.replace("^.*", "", n=1, regex=True).str.count(f"[{separator}]") >= at
        _refuse_row(is_wide & is_deep, "has a quote mark that takes in other rows; remove it")
        grid[at] = column.str.strip()
    mend = f"name every column, and put quotes round any cell that holds a {separator!r}"
    is_long = grid.iloc[:, width:].fillna("").ne("").any(axis=1)
    _refuse_row(is_long, f"has more cells than the header; {mend}")
    table, notes = under_header(grid, wanted)
    short = table[table.iloc[:, -1].isna()].fillna("")  # Only a row that ends early has NaN.
    if separator == " " or len(short) <= len(table) / 2:  # Otherwise the last column is optional.
        is_short = short.ne("").sum(axis=1) > 1
        _refuse_row(is_short, "has fewer cells than the header; write NA where one is missing")
    return table, notes, separator


def _refuse_row(is_odd: pd.Series, fault: str) -> None:
    if is_odd.any():
        raise EvtypeError(f"Row {is_odd.idxmax()} {fault}.")
