"""Names of columns, however they are typed."""

import difflib
from collections.abc import Sequence

from evtype.errors import EvtypeError


def spelled(name: object) -> str:
    """A name or label without its letter case and stray spaces."""
    return " ".join(str(name).split()).casefold()


def no_column(name: str, present: Sequence[str]) -> EvtypeError:
    present = [" ".join(column.split()) for column in present]
    by_spelling = {spelled(column): column for column in present}
    longer = [each for each in by_spelling if each.startswith(spelled(name))]
    close = longer or difflib.get_close_matches(spelled(name), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[close[0]]!r}?" if close else ""
    listed = ", ".join(column[:40] for column in present[:30]) + ", …" * (len(present) > 30)
    return EvtypeError(f"The table has no column {name!r}.{hint} Choose from: {listed}.")
