"""Result tables on disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evtype.errors import EvtypeError
from evtype.files import Output, write_text


@dataclass(frozen=True)
class CsvOutput(Output):
    """The signature is the columns that come first, and `others` are those that may follow."""

    others: str = ""

    @staticmethod
    def of(first: str, others: str = "") -> CsvOutput:
        return CsvOutput((".csv", ".txt", ""), first, others)

    def is_earlier(self, path: Path) -> bool:
        """A column or a line of notes that someone added makes the file theirs."""
        first, known = self.signature.split(","), f"{self.signature},{self.others}".split(",")
        try:
            table = pd.read_csv(path, low_memory=False, keep_default_na=False, na_values="")
        except ValueError:
            return False
        numbered = table.filter(["world", "row", "treatment"])
        return (
            list(table)[: len(first)] == first
            and set(table) <= set(known)
            and isinstance(table.index, pd.RangeIndex)
            and all(pd.to_numeric(numbered[name], "coerce").notna().all() for name in numbered)
        )


def write_table(table: pd.DataFrame, path: Path, digits: int = 8) -> None:
    write_text(path, table.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n"))


def read_table(path: Path, text: Sequence[str] = (), numbers: Sequence[str] = ()) -> pd.DataFrame:
    """A table that evtype wrote, which must still have these columns."""
    mend = "Run the command that made it again."
    try:
        types = dict.fromkeys(text, "str") | dict.fromkeys(numbers, "float64")
        table = pd.read_csv(path, dtype=types).dropna(how="all")
    except (OSError, ValueError) as error:
        raise EvtypeError(f"{path} cannot be read ({str(error).strip():.200}). {mend}") from None
    if missing := [name for name in types if name not in table]:
        raise EvtypeError(
            f"{path} has no column {missing[0]!r}; it must be comma-separated, with its header on "
            f"the first line, as evtype wrote it. {mend}"
        )
    return table


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turn a failure to draw a user's table into a message that names it.

    Columns are checked first, but edited rows can contradict each other in too many ways to list.
    """
    try:
        yield
    except EvtypeError:
        raise
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise EvtypeError(
            f"{name} cannot be drawn ({error!r:.200}). If it was edited or cut short, restore it, "
            "or run the command that made it again."
        ) from error


def amount(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 1000 else f"{value:+.4g}"
