"""Read a user's list of edges, to be tested as a circuit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from evtype.errors import EvtypeError
from evtype.models.network import Shape
from evtype.patching.delimited import column_name, read_delimited, require_file
from evtype.patching.graph import REST, Graph

MAX_EDGES = 5 * 10**6


def read_edges(edges: str | Path | pd.DataFrame) -> pd.DataFrame:
    """The columns `sender, receiver, score`, and `rows` if the edges are split by position."""
    mend = "give a CSV file with the columns sender and receiver, such as an earlier edges.csv"
    if isinstance(edges, str | Path):
        require_file(Path(edges), "edges")
        edges = read_delimited(Path(edges), ["sender", "receiver"], MAX_EDGES)
    elif not isinstance(edges, pd.DataFrame):
        raise EvtypeError(f"A {type(edges).__name__} is not a table of edges; {mend}.")
    table = edges.rename(columns=column_name).dropna(how="all").reset_index(drop=True)
    table = table.loc[:, table.columns != ""]
    if table.empty or table.columns.has_duplicates or not {"sender", "receiver"} <= {*table}:
        raise EvtypeError(f"The table of edges is empty, or lacks or repeats a column; {mend}.")
    cells = table.reindex(columns=["sender", "receiver", "score", *{"rows"} & {*table}])
    cells = cells.astype(object).fillna("").map(lambda x: str(x).strip())
    score = pd.to_numeric(cells["score"], "coerce").astype(float)
    for n in cells.index[~np.isfinite(score) & (cells["score"] != "")][:1]:
        raise EvtypeError(
            f"The score of edge {n + 1} is {cells['score'][n]!r:.40}; write it like -0.25, or "
            "leave it empty. Scores only set the widths in the picture."
        )
    return cells.assign(score=score)


def graph_of(edges: pd.DataFrame, shape: Shape, row_sets: Sequence[str]) -> Graph:
    """The graph that these edges belong to, which is split by `row_sets` or as the edges say."""
    if "rows" not in edges:
        if row_sets:
            raise EvtypeError("--rows does nothing for edges with no column rows; leave it out.")
        return Graph(shape)
    named = [each for each in edges["rows"].unique() if each != REST]
    for unknown in (each for each in named if row_sets and each not in row_sets):
        raise EvtypeError(f"The edges name the rows {unknown!r:.80}; add those to --rows.")
    graph = Graph(shape, row_sets or named)
    # The best few edges may not name every row set, and `rest` would then take in the others.
    is_whole = bool(named) and len(edges) == graph.exists.sum()
    if (edges["rows"] == REST).any() and not (row_sets or is_whole):
        raise EvtypeError(
            f"Some edges have the rows `{REST}`, which are the positions outside the row sets that "
            "they were split by. Give those row sets with --rows, as when the edges were scored."
        )
    return graph
