"""Read a user's file into cells, whatever its format."""

import csv
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import read_metadata

from evtype.effects.tables.cells import TEXT
from evtype.effects.tables.names import listing, spelled
from evtype.effects.tables.rows import headers, under_header
from evtype.errors import EvtypeError, require_one_of
from evtype.files import is_file, read_text

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 10**9, 5_000_000, 5000, 10**8
MAX_UNPACKED = 5 * 10**8  # Of a workbook, whose every cell becomes a Python object.
MAX_GRID = 3 * 10**7  # Of a sheet, counting the empty cells between the filled ones.
FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,6})([0-9]{1,10})"[^/<>]*>')
DELIMITED, EXCEL = (".csv", ".tsv", ".tab", ".txt", ".dat"), (".xlsx", ".xlsm", ".xls", ".ods")
HEADER_WITHIN = 100  # Lines.
type TableLike = str | Path | pd.DataFrame
CellsRead = tuple[pd.DataFrame, list[str], str]  # The cells, notes on them, and any separator.


def read_cells(table: TableLike, wanted: Sequence[str], sheet: str | None = None) -> CellsRead:
    """The table under the header that names every `wanted` column, indexed by row in the file."""
    if not isinstance(table, str | os.PathLike | pd.DataFrame):
        raise EvtypeError(
            f"The table is a {type(table).__name__}; give one file or one DataFrame. To join "
            "several files, read each with evtype.effects.read_table, and use pandas.concat."
        )
    suffix = "" if isinstance(table, pd.DataFrame) else (path := Path(table)).suffix.lower()
    if sheet is not None and suffix not in EXCEL:
        raise EvtypeError("The table is not a workbook, so it has no sheets; leave --sheet out.")
    if isinstance(table, pd.DataFrame):
        is_plain = table.index.is_unique and table.index.nlevels == 1
        return table if is_plain else table.reset_index(drop=True), [], ""
    try:
        if not is_file(path):
            raise EvtypeError(f"There is no file {path}; give the path of your table.")
        require_one_of("kind of table", suffix, (*DELIMITED, *EXCEL, ".parquet", ".pq", ".dta"))
        if path.stat().st_size > MAX_BYTES:
            raise EvtypeError(f"{path} is over {MAX_BYTES / 1e9:g} GB; keep fewer rows or columns.")
        if suffix in DELIMITED + EXCEL:
            return _workbook(path, wanted, sheet) if suffix in EXCEL else _delimited(path, wanted)
        cells, notes = _stata(path) if suffix == ".dta" else (_parquet(path), [])
    except EvtypeError:
        raise
    except MemoryError:
        mend = "keep fewer rows or columns, or if it is small, check that it is not damaged"
        raise EvtypeError(f"There is not enough memory to read {path}; {mend}.") from None
    except Exception as error:  # Each format's library has exceptions of its own.
        said = str(error).strip().partition("\n")[0]
        mend = "mend its path or permissions" if getattr(error, "errno", 0) else "check its format"
        raise EvtypeError(f"{path} cannot be read as {suffix} ({said}); {mend}.") from None
    return cells.set_axis(range(1, len(cells) + 1)), notes, ""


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


def _require_compact(path: Path, xml: bytes) -> None:
    """A sheet is read as a full grid, so one stray cell far from the table can fill the memory."""
    n_rows, last = 0, b"A"
    for cell in FILLED_CELL.finditer(xml):
        n_rows = max(n_rows, int(cell[2]))
        last = cell[1] if (len(cell[1]), cell[1]) > (len(last), last) else last
    if n_rows * sum((letter - 64) * 26**n for n, letter in enumerate(last[::-1])) > MAX_GRID:
        raise EvtypeError(
            f"A sheet of {path} reaches column {last.decode()} and row {n_rows:,}, which spans "
            f"over {MAX_GRID:,} cells; delete any stray cells, or save the table as CSV."
        )


def _workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> CellsRead:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as packed:
            if sum(part.file_size for part in packed.infolist()) > MAX_UNPACKED:
                limit = f"{MAX_UNPACKED // 10**6} MB once unpacked"
                raise EvtypeError(f"{path} holds over {limit}; save the sheet as CSV or Parquet.")
            for part in (name for name in packed.namelist() if "worksheets/" in name):
                _require_compact(path, packed.read(part))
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


def _records(lines: list[str], separator: str) -> Iterator[list[str]]:
    spaced = (" ".join(line.split()) if separator == " " else line for line in lines)
    return csv.reader((line + "\n" for line in spaced), delimiter=separator, skipinitialspace=True)


def _header(lines: list[str], separator: str) -> list[str]:
    """The first record, unless it is a title whose open quote runs on into the real header."""
    cells = next(_records(lines, separator))
    return [] if any(re.search('\n.*"$', cell) for cell in cells) else cells


def _rows(lines: list[str], separator: str, width: int, first: int) -> Iterator[Sequence]:
    """Unlike pandas' own parser, this tells an empty cell from one that the row lacks: a None."""
    for row, cells in enumerate(_records(lines, separator), first):
        # A lone quote, such as a ditto mark, makes one cell of the rows up to the next quote.
        for at, cell in enumerate(cells if "\n" in "".join(cells) else ()):
            _, is_broken, rest = cell.partition("\n")
            if is_broken and cell.count(separator) >= width - 1 and rest.count(separator) >= at:
                raise EvtypeError(f"Row {row} has a quote mark that joins other rows; remove it.")
        if len(cells) > width and "".join(cells[width:]).strip():
            mend = f"name every column, and put quotes round any cell that holds a {separator!r}"
            raise EvtypeError(f"Row {row} has more cells than the header; {mend}.")
        yield cells if len(cells) == width else [*cells, *[None] * width][:width]


def _delimited(path: Path, wanted: Sequence[str]) -> CellsRead:
    csv.field_size_limit(MAX_BYTES)  # An open quote is then refused with its row.
    lines = read_text(path).removesuffix("\n").split("\n", 2 * MAX_ROWS + HEADER_WITHIN)
    top = [line[: 10**5] for line in lines[:HEADER_WITHIN]]
    tops = {each: [_header(top[n:], each) for n in range(len(top))] for each in ",;\t| "}
    separator, start = next(iter(headers(tops, wanted).items()))
    _require_size(len(lines) - start - 1, width := len(next(_records(lines[start:], separator))))
    first = 1 + re.sub('"[^"]*"', "", "\n".join([*top[:start], ""])).count("\n")  # Its row.
    cells = chain.from_iterable(_rows(lines[start:], separator, width, first))
    del lines  # So that they are freed once the rows are read.
    blocks = iter(lambda: list(islice(cells, 10**4)), [])  # Python's strings are bulky.
    flat = pd.array(pa.concat_arrays([pa.array(each, pa.large_string()) for each in blocks]), TEXT)
    grid = pd.DataFrame({at: pd.Series(flat[at::width]).str.strip() for at in range(width)})
    table, notes = under_header(grid.set_axis(grid.index + first), wanted)
    short = table[table.iloc[:, -1].isna()].fillna("")  # Only a row that ends early has NaN.
    is_optional = separator != " " and len(short) > len(table) / 2
    if not is_optional and len(odd := short.index[short.ne("").sum(axis=1) > 1]):
        raise EvtypeError(
            f"Row {odd[0]} has fewer cells than the header; write NA where one is missing."
        )
    return table, notes, separator
