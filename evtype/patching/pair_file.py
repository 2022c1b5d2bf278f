"""Read a user's pairs of prompts. Spaces count in a prompt, so no cell is ever trimmed."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError
from evtype.files import read_text
from evtype.patching.delimited import MAX_COLUMNS, column_name, read_delimited, require_file

type PairsLike = str | Path | pd.DataFrame | Sequence[Mapping[str, Any]]
MAX_PAIRS = 100_000
DELIMITED, JSON_LINES = (".csv", ".tsv", ".tab", ".txt"), (".jsonl", ".ndjson", ".json")
TEXTS = ("clean", "corrupt", "answer", "foil")
HEADER = "clean, corrupt, answer and foil"


def read_pairs(pairs: PairsLike) -> pd.DataFrame:
    """A table of text with lower-case column names. Its index numbers the pairs from 0."""
    if isinstance(pairs, str | Path):
        pairs = _from_file(Path(pairs))
    elif not isinstance(pairs, pd.DataFrame):
        if not isinstance(pairs, Sequence) or not all(isinstance(p, Mapping) for p in pairs):
            raise EvtypeError(f"Give the pairs as a file, a DataFrame or dictionaries of {HEADER}.")
        pairs = _from_records([dict(p) for p in pairs if isinstance(p, Mapping)])
    else:
        _require_size(*pairs.shape)
        for number, cells in enumerate(pairs.to_numpy(object)):
            _require_whole_characters(number, cells)
    table = pairs.set_axis([column_name(each) for each in pairs.columns], axis=1)
    table = table.loc[:, table.columns != ""].astype(object)
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise EvtypeError(f"The pairs have two columns called {twice!r}; rename one.")
    for name in (name for name in TEXTS if name in table):
        # Python's spelling of a list or of `true` is not the text that was meant.
        for n in table[name].map(_is_no_text).to_numpy(bool).nonzero()[0][:1]:
            raise EvtypeError(
                f"The {name} of pair {n} is {table[name].iloc[n]!r:.60}, which is not a text; "
                "write it as one string, in quotes."
            )
    table = table.where(table.notna(), "").map(str)
    table = table[[any(map(str.strip, row)) for row in table.to_numpy()]] if len(table) else table
    if table.empty:
        raise EvtypeError(f"There are no pairs; give a row for each, with the columns {HEADER}.")
    require_columns(table, ["clean", "corrupt"])
    return table.reset_index(drop=True)


def require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in table]:
        raise EvtypeError(
            f"The pairs have no column {missing[0]!r}; add it. They have: {', '.join(table)[:300]}."
        )


def _is_no_text(cell: object) -> bool:
    return isinstance(cell, bool | bytes) or not pd.api.types.is_scalar(cell)


def _require_size(n_pairs: int, n_columns: int) -> None:
    if n_pairs > MAX_PAIRS or n_columns > MAX_COLUMNS:
        raise EvtypeError(
            f"The limits are {MAX_PAIRS:,} pairs and {MAX_COLUMNS:,} columns; keep fewer."
        )


def _from_file(path: Path) -> pd.DataFrame:
    require_file(path, "pairs")
    if path.suffix.lower() not in DELIMITED + JSON_LINES:
        raise EvtypeError(f"{path} is neither CSV nor JSON Lines; save it as .csv or .jsonl.")
    return _delimited(path) if path.suffix.lower() in DELIMITED else _json(path)


def _from_records(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    _require_size(len(records), len({name for record in records for name in record}))
    for number, record in enumerate(records):
        _require_whole_characters(number, [*record, *record.values()])
    return pd.DataFrame(records, dtype=object)


def _require_whole_characters(number: int, cells: Iterable[object]) -> None:
    """JSON can spell half of a character, which neither pandas nor a tokenizer can hold."""
    if any(isinstance(cell, str) and re.search("[\ud800-\udfff]", cell) for cell in cells):
        raise EvtypeError(f"Pair {number} has a broken Unicode character; retype its text.")


def _json(path: Path) -> pd.DataFrame:
    """An object on each line, or one list of objects."""
    text = read_text(path)
    whole = _parsed(text) if text.lstrip().startswith("[") else None
    if isinstance(whole, list) and all(isinstance(each, dict) for each in whole):
        return _from_records(whole)
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if not isinstance(record := _parsed(line.strip() or "{}"), dict):
            raise EvtypeError(
                f"Line {number} of {path} is not a JSON object; put one pair on each line, with "
                f"{HEADER}."
            )
        records += [record] * bool(record)
        _require_size(len(records), len(record))
    return _from_records(records)


def _parsed(text: str) -> Any:
    try:
        # A number stays as it was written, since that is what gets tokenised.
        return json.loads(text, parse_float=str, parse_int=str)
    except ValueError, RecursionError:
        return None


def _delimited(path: Path) -> pd.DataFrame:
    table = read_delimited(path, ["clean", "corrupt"], MAX_PAIRS)
    if any(name.strip() and name != name.strip() for name in table):
        # The rows are likely padded as the header is, and a space would become part of a token.
        raise EvtypeError(
            f"The header of {path} has spaces beside its separators. Spaces count in prompts and "
            "answers, so remove all that are only there for looks, in the header and the rows."
        )
    return table
