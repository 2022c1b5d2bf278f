"""What `evtype ask` found, in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evtype.results import amount
from evtype.stats import Estimate

MATERIAL = 0.2  # Of the experiments' slope. With many rows, chance alone is a very low bar.


@dataclass(frozen=True, kw_only=True)
class Asked:
    treatment: str
    outcome: str
    curves: pd.DataFrame
    # By the kind of evidence: the slope of the model's curve, and of a line through those rows.
    model_slopes: Mapping[str, float]
    data_slopes: Mapping[str, Estimate]
    model_signs: Mapping[str, int]  # Of its slope, or 0 where its answers are flat.
    notes: Sequence[str]
    unlike: Sequence[str]

    @property
    def disagree(self) -> bool:
        """Whether the kinds of row have slopes that differ both beyond chance and materially."""
        if "passive" not in self.data_slopes:
            return False
        seen, done = self.data_slopes["passive"], self.data_slopes["experiments"]
        margin = np.hypot(seen.high - seen.value, done.high - done.value)
        return bool(abs(seen.value - done.value) > max(margin, MATERIAL * abs(done.value)))

    def verdict(self) -> str:
        seen, done = self.data_slopes.get("passive"), self.data_slopes["experiments"]
        if seen is None or np.isnan(seen.value):
            return f"{self.treatment} does not vary among passive rows, so they cannot disagree."
        if not self.disagree:
            return "The passive rows and the experiments agree, within sampling error or 20%."
        if seen.value * done.value > 0:
            return (
                "The passive rows and the experiments disagree on the slope's size, not its sign."
            )
        signs, model = self.model_signs, "Given both, the model follows the "
        if not any(signs.values()):
            model = "The model's answers are flat whatever it is shown, so it follows neither."
        elif not signs["both"]:
            model = "Given both, the model's answers are flat, so it follows neither."
        elif signs["passive"] == signs["experiments"]:
            model = "The model does not tell them apart: it answers alike to each kind alone."
        else:
            model += "experiments." if signs["both"] * done.value > 0 else "passive rows."
        return (
            "The passive rows and the experiments disagree: their slopes have opposite signs. "
            + model
        )

    def __str__(self) -> str:
        lines = [f"Expected {self.outcome} at each value that {self.treatment} is set to:"]
        for name, curve in self.curves.groupby("evidence", sort=False):
            points = zip(curve["treatment"], map(amount, curve["outcome"]), strict=True)
            lines.append(f"  {name}: " + ";  ".join(f"{x:.4g}: {y.lstrip('+')}" for x, y in points))
        lines.append(f"\nSlope per unit of {self.treatment}:")
        for name, slope in self.model_slopes.items():
            value, low, high = map(amount, self.data_slopes[name])
            line = f"; least squares {value} ({low} to {high})" * ("nan" not in value)
            lines.append(f"  {name}: model {amount(slope)}{line}")
        lines.append(
            "The model reads a few rows at a time, and so shrinks every slope towards zero."
        )
        lines += ["", self.verdict(), *(f"Note: {note}" for note in self.notes)]
        if self.unlike:
            lines += [
                "This table is unlike the model's training:",
                *(f"- {u}" for u in self.unlike),
            ]
        return "\n".join(lines)
