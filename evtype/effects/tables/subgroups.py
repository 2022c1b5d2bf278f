"""The subgroups that `--by` asks for: by a column's values, by a threshold, or by several."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from evtype.effects.tables.names import find_column, shown, spelled
from evtype.errors import EvtypeError

MAX_SUBGROUPS = 50
MAX_VALUES = 10  # A number with more is cut at its quartiles.
THRESHOLD = re.compile(r"([^<>]+)([<>]=?)\s*(-?[0-9]{1,15}(?:\.[0-9]+)?)\s*")
# Each comparison as the two sides of its threshold, the lower first.
SIDES = {">": ("<=", ">"), "<=": ("<=", ">"), ">=": ("<", ">="), "<": ("<", ">=")}


class Split(NamedTuple):
    column: str
    comparison: str = ""
    threshold: float = 0.0

    @classmethod
    def of(cls, text: str, names: Sequence[str]) -> Split:
        if spelled(text) not in map(spelled, names) and (found := THRESHOLD.fullmatch(text)):
            return cls(find_column(found[1], names), found[2], float(found[3]))
        return cls(find_column(text, names))

    def labels(self, x: pd.DataFrame, with_name: bool) -> pd.Series:
        """Each row's part, as a category whose order is that of the values."""
        values, prefix = x[self.column], f"{self.column} = " * with_name
        if self.comparison and values.dtype != float:
            mend = f"write only {self.column!r}, for a subgroup for each label"
            raise EvtypeError(
                f"--by compares {self.column!r} with a number, but it has labels; {mend}."
            )
        if self.comparison:
            sides = SIDES[self.comparison]
            low, high = (f"{self.column} {side} {shown(self.threshold)}" for side in sides)
            is_high = values > self.threshold if ">" in sides else values >= self.threshold
            named = is_high.map({False: low, True: high})
        elif values.dtype == float and values.nunique() > MAX_VALUES:
            quarters = values.groupby(pd.qcut(values, 4, labels=False, duplicates="drop"))
            least, most = (quarters.transform(end).map("{:.5g}".format) for end in ("min", "max"))
            named = prefix + least + " to " + most
        else:
            named = values.astype(object).map(lambda value: prefix + shown(value))
        named = named.mask(values.isna(), prefix + "(missing)")
        return named.astype(pd.CategoricalDtype(named[values.sort_values().index].unique()))


def subgroup_labels(x: pd.DataFrame, splits: Sequence[Split]) -> pd.Series:
    """Each row's subgroup, as an ordered category. The result is named after the columns."""
    parts = pd.DataFrame(dict(enumerate(split.labels(x, len(splits) > 1) for split in splits)))
    groups = parts.groupby(list(parts), observed=True)
    if groups.ngroups > MAX_SUBGROUPS:
        raise EvtypeError(
            f"--by makes {groups.ngroups:,} subgroups, and the limit is {MAX_SUBGROUPS}; merge "
            "some labels, or use fewer columns."
        )
    names = [", ".join(key) for key, _ in groups]
    name = ", ".join(dict.fromkeys(split.column for split in splits))
    labels = groups.ngroup().map(dict(enumerate(names))).rename(name)
    return labels.astype(pd.CategoricalDtype(list(dict.fromkeys(names))))
