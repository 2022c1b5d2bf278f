"""Names of columns, however they are typed."""

import difflib
from collections.abc import Sequence

from evtype.errors import EvtypeError


def spelled(name: object) -> str:
    """A name or label without its letter case and stray spaces."""
    return " ".join(str(name).split()).casefold()


def no_column(name: str, present: Sequence[str]) -> EvtypeError:
    close = difflib.get_close_matches(name, present, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(column[:40] for column in present[:30]) + ", …" * (len(present) > 30)
    return EvtypeError(f"The table has no column {name!r}.{hint} Choose from: {listed}.")
