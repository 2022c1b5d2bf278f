"""Give the visible nodes of each world random names."""

from typing import TypedDict

import numpy as np
from jaxtyping import Int

from evtype.worlds.draws import Draws
from evtype.worlds.model import NAMES


class Naming(TypedDict):
    columns: Int[np.ndarray, "world variable"]
    names: Int[np.ndarray, "world variable"]
    cause: Int[np.ndarray, " world"]
    outcome: Int[np.ndarray, " world"]


def check_names(n_visible: int, pool: int | None) -> None:
    available = pool or len(NAMES)
    if n_visible > available:
        mend = "show fewer" if available == len(NAMES) else "show fewer, or raise `names`"
        raise ValueError(
            f"Records would show {n_visible} variables, but there are only {available} names "
            f"(a to {NAMES[available - 1]}); {mend}."
        )


def name_nodes(
    draws: Draws,
    visible: Int[np.ndarray, " variable"],
    cause_node: Int[np.ndarray, " #world"],
    outcome_node: Int[np.ndarray, " #world"],
    pool: int | None,
) -> Naming:
    """Names come from the first `pool` letters, or from as many as there are variables."""
    n = len(visible)
    columns = visible[draws.permutations(n)]
    return Naming(
        columns=columns,
        names=np.sort(draws.permutations(pool or n)[:, :n]),
        cause=(columns == cause_node[:, None]).argmax(1),
        outcome=(columns == outcome_node[:, None]).argmax(1),
    )
