"""Names of columns, however they are typed."""

import difflib
from collections.abc import Sequence

from evtype.errors import EvtypeError


def spelled(name: object) -> str:
    """A name or label without its letter case and stray spaces."""
    return " ".join(str(name).split()).casefold()


def listing(items: Sequence[object], most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" * (len(items) > most)
    return ", ".join(" ".join(str(item).split())[:40] for item in items[:most]) + more


def no_column(name: str, present: Sequence[str]) -> EvtypeError:
    by_spelling = {spelled(column): " ".join(column.split()) for column in present}
    longer = [each for each in by_spelling if each.startswith(spelled(name))]
    close = longer or difflib.get_close_matches(spelled(name), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[close[0]]!r}?" if close else ""
    listed = listing(present, 30)
    return EvtypeError(f"The table has no column {name!r}.{hint} Choose from: {listed}.")


def find_column(name: str, present: Sequence[str]) -> str:
    exact = [column for column in present if column in (name, name.strip())]
    matches = exact or [column for column in present if spelled(column) == spelled(name)]
    if not matches:
        raise no_column(name.strip(), present)
    if len(matches) > 1:
        raise EvtypeError(f"{len(matches)} columns are called {name!r}; rename all but one.")
    return matches[0]
