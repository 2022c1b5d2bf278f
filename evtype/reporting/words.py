"""Plain words for the names in a score table."""

import pandas as pd

CONDITION_NAMES = {
    "as_trained": "as trained",
    "erase_obs": "passive erased",
    "zero": "passive zeroed",
    "scramble": "passive scrambled",
    "cross": "passive foreign",
    "double_probes": "probes doubled",
    "swap_tags": "tags swapped",
    "probes_first": "probes first",
    "mirror": "passive mirrored",
    "add_obs": "4 passive added",
    "same": "passive unchanged",
    "other_world": "all records foreign",
    **{f"obs_{n}": f"{n} passive" for n in range(1, 17)},
}


def about_worlds(scores: pd.DataFrame) -> str:
    """How many worlds a table is about, and whether they are traps."""
    n = len(scores.filter(["world", "world_hash"]).drop_duplicates())
    if "corr" in scores and (scores["corr"] * scores["slope_true"] < 0).all():
        return f"{n:,} trap{'s' * (n != 1)}, where correlation and effect have opposite signs"
    return f"{n:,} world{'s' * (n != 1)}"
