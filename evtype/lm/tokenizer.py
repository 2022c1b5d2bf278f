"""The 41 symbols, and numbers written in them."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import Field

from evtype.errors import EvtypeError
from evtype.settings import Settings
from evtype.worlds import NAMES

NUMERALS = tuple(f"{digit:+d}" if digit else "0" for digit in range(-9, 10))
SYMBOLS = (*NUMERALS, *NAMES, "<pad>", "<bos>", "<obs>", "<do>", "<ask>", "<see>")
IDS = {symbol: index for index, symbol in enumerate(SYMBOLS)}
ZERO, FIRST_NAME = IDS["0"], IDS["a"]
PAD, BOS, OBS, DO, ASK, SEE = range(IDS["<pad>"], len(SYMBOLS))


def encode(text: str) -> list[int]:
    """Token ids of symbols separated by white space. `<bos>` is put first, unless it is there."""
    symbols = text.split()
    for position, symbol in enumerate(symbols):
        if symbol not in IDS:
            raise EvtypeError(
                f"Symbol {symbol!r} at position {position} is not in the vocabulary; "
                f"replace it with one of: {' '.join(SYMBOLS)}."
            )
    ids = [IDS[symbol] for symbol in symbols]
    return ids if ids[:1] == [BOS] else [BOS, *ids]


def decode(ids: Iterable[int]) -> str:
    return " ".join(SYMBOLS[token] for token in ids)


class Format(Settings):
    """How prompts are written. A number is a count of `resolution` in signed decimal digits."""

    resolution: float = Field(default=0.5, gt=0)
    digits: int = Field(default=1, ge=1, le=15)
    order: Literal["query_first", "name"] = "query_first"

    @property
    def max_count(self) -> int:
        return int(10**self.digits - 1)

    @property
    def place_values(self) -> Int[np.ndarray, " digit"]:
        return 10 ** np.arange(self.digits - 1, -1, -1)

    def write(self, values: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape digit"]:
        """Values beyond the range are written as its edge."""
        count = np.rint(values / self.resolution).clip(-self.max_count, self.max_count)
        whole = count.astype(np.int64)[..., None]
        return ZERO + np.sign(whole) * (np.abs(whole) // self.place_values % 10)

    def read(self, tokens: Int[np.ndarray, "*shape digit"]) -> Float[np.ndarray, "*shape"]:
        """NaN where the tokens are not a number: other symbols, or digits of both signs."""
        digits = tokens - ZERO
        mixed = (digits < 0).any(-1) & (digits > 0).any(-1)
        well_formed = (tokens < len(NUMERALS)).all(-1) & ~mixed
        return np.where(well_formed, digits @ self.place_values * self.resolution, np.nan)

    def clipped(self, values: Float[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        return np.abs(np.rint(values / self.resolution)) > self.max_count

    def prompt_length(self, n_records: int, n_variables: int) -> int:
        """Positions used by a context, one query and its answer."""
        cell = 1 + self.digits
        return 1 + n_records * (1 + n_variables * cell) + 1 + 2 * cell
