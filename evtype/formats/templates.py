"""A format's texts, asked for once and turned into index tables, so that writing is a lookup."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from evtype.errors import EvtypeError, quoted
from evtype.evidence.records import KINDS
from evtype.formats.grammars import Cell, Query, Record
from evtype.formats.layout import NAME, NOTHING, NUMBER, TAG

PLACEHOLDER = re.compile(r"\{(name|number)([0-9]{1,9})\}")
CELLS = tuple(Cell(f"{{name{column}}}", f"{{number{column}}}") for column in range(16))
QUERIES = {f"query {int(seen)}": Query(seen, CELLS[0], CELLS[1].name) for seen in (False, True)}
# What a table says of each token. Its source counts through a record's names, then its digits; a
# negative one counts back through the fixed words.
SOURCE, ROLE, COLUMN, SLOT = range(4)


class Tables(NamedTuple):
    """Records shorter than the longest end in NOTHING. A target of -1 is the last."""

    opening: Int[np.ndarray, "token 4"]
    records: Int[np.ndarray, "kind target cause token 4"]
    queries: Int[np.ndarray, "seen token 4"]
    words: list[str]
    lengths: dict[str, int]  # Of each kind of record.


def every_record(n_variables: int) -> Iterator[tuple[str, tuple[int, int, int], Record]]:
    """Each shape of record: its key in stored settings, its place in the table, and itself."""
    cells = CELLS[:n_variables]
    for number, (kind, about) in enumerate(KINDS.items()):
        targets = range(n_variables) if about.has_target else [-1]
        for target, cause in product(targets, range(n_variables)):
            record = Record(kind, cells, cells[target] if about.has_target else None, cells[cause])
            yield f"{kind} {n_variables} {target} {cause}", (number, target, cause), record


def examples(templates: Iterable[Sequence[str]]) -> list[str]:
    """A passive record, an experiment and a query of a stored format, for people to read."""
    values = {"{name0}": "a", "{number0}": "+2", "{name1}": "b", "{number1}": "-1"}
    return [
        PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), text)
        for key, text in templates
        if key in ("passive 2 -1 0", "experiment 2 0 0", "query 0")
    ]


def tabulate(
    text_of: Callable[[str, Record | Query], str],
    opening: str,
    split: Callable[[str], Iterable[str]],
    n_variables: int,
    digits: int,
) -> Tables:
    words: dict[str, int] = {}

    def tokens(text: str, n_cells: int) -> Int[np.ndarray, "token 4"]:
        found, parts, n_words = [], PLACEHOLDER.split(text), 0
        to_come = Counter(zip(parts[1::3], parts[2::3], strict=True))
        for fixed, role, cell in zip(
            parts[::3], [*parts[1::3], ""], [*parts[2::3], ""], strict=True
        ):
            for word in split(fixed):
                found.append((~words.setdefault(word, len(words)), TAG, NOTHING, n_words))
                n_words += 1
            if role and int(cell) >= n_cells:
                raise EvtypeError(
                    f"There is no variable {cell} for {quoted(text)}; use the given cells."
                )
            if role:
                # A cell written twice counts from the end, so that a header is the extra one.
                column, slot = int(cell), 2**13 + 2**9 * to_come[role, cell] + 32 * int(cell)
                to_come[role, cell] -= 1
                first = n_cells + column * digits
                found += [(column, NAME, column, slot + 31)] * (role == "name")
                found += [(first + d, NUMBER, column, slot + d) for d in range(digits)] * (
                    role != "name"
                )
        return np.array(found, dtype=np.int64).reshape(-1, 4)

    queries = [tokens(text_of(key, query), 2) for key, query in QUERIES.items()]
    shapes = {
        at: (r.kind, tokens(text_of(key, r), n_variables))
        for key, at, r in every_record(n_variables)
    }
    lengths: dict[str, int] = {}
    for kind, each in [*shapes.values(), *(("query", each) for each in queries)]:
        if not len(each) or lengths.setdefault(kind, len(each)) != len(each):
            raise EvtypeError(
                f"With {n_variables} variables, this format's {kind} text is empty or varies in "
                "length. Its length may depend only on its kind and the number of variables."
            )
    records = np.full(
        (len(KINDS), n_variables + 1, n_variables, max(map(lengths.__getitem__, KINDS)), 4), NOTHING
    )
    for at, (_, each) in shapes.items():
        records[at][: len(each)] = each
    return Tables(tokens(opening, 0), records, np.stack(queries), list(words), lengths)
