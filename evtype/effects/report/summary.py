"""What `evtype effect` found, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from evtype.results import amount

POOR_OVERLAP = 0.02  # The share of rows without overlap, above which the average is suspect.
WARNING = " Overlap is poor: the average rests on extrapolation, and its interval is too narrow."
TITLES = {"cauchy-ab": "Cauchy AB", "gaussian-ab": "Gaussian AB", "point-ab": "point AB"}
TITLES["partial-graph"] = "partial graph"
TITLES["discocate"] = "DiscoCATE (our reading of a draft)"


@dataclass(frozen=True, kw_only=True)
class EffectSummary:
    method: str
    contrast: str
    treatment: str
    outcome: str
    covariates: Sequence[str]
    arms: tuple[str, str] | None  # None for a dose.
    effects: Float[np.ndarray, " row"]
    # The estimator's doubly robust average and the scores behind it, if it has them.
    average: Any
    scores: Any
    notes: Sequence[str]

    def findings(self) -> dict[str, str]:
        low, high = map(amount, np.quantile(self.effects, [0.05, 0.95]))
        change = f"per unit of {self.treatment}" if self.arms is None else "if treated"
        found = {
            "Method": TITLES.get(self.method, self.method),
            "Each row's effect": (
                f"the change in the {self.contrast} of {self.outcome} {change}, among rows with "
                f"its covariates. These average {amount(self.effects.mean())}; 90% lie from {low} "
                f"to {high}, which is their spread and not an interval."
            ),
        }
        if self.average is None or self.arms is None:
            control = self.arms and f"the control is {self.treatment} = {self.arms[0]}"
            return found | ({"Arms": control} if control else {})
        sizes, (least, most) = self.average.arm_sizes, self.average.propensity_range
        low, high = map(amount, self.average.interval())
        lacking = self.average.share_without_overlap
        warning = WARNING if lacking > POOR_OVERLAP else ""
        return {
            "Average effect": (
                f"{amount(self.average.value)} on the mean of {self.outcome} (95% interval "
                f"{low} to {high}; cross-fitted, doubly robust)"
            ),
            "Arms": (
                f"the control is {self.treatment} = {self.arms[0]} ({sizes[0]:,} rows), and the "
                f"treated is {self.treatment} = {self.arms[1]} ({sizes[1]:,} rows)"
            ),
            "Overlap": (
                f"the chance of treatment runs from {least:.1%} to {most:.1%} in 98% of rows, and "
                f"{lacking:.1%} of rows have almost no like in the other arm.{warning}"
            ),
            **found,
        }

    def assumptions(self) -> list[str]:
        listed = ", ".join(self.covariates[:12]) + ", …" * (len(self.covariates) > 12)
        both = f"both {self.treatment} and {self.outcome}"
        adjusted = [
            f"Nothing but the covariates ({listed}) affects {both}.",
            f"No covariate is affected by {self.treatment} or {self.outcome}.",
        ]
        if self.method == "partial-graph":
            adjusted.append("The stated knowledge is true. Only the rows' effects make use of it.")
        return [
            *(adjusted if listed else [f"Nothing affects {both}, as in a randomised trial."]),
            "Every kind of row could have had each treatment.",
            "Rows are independent, and one row's treatment does not affect another's outcome.",
        ]

    def __str__(self) -> str:
        lines = [f"{title}: {text}" for title, text in self.findings().items()]
        lines += [f"Note: {note}" for note in self.notes]
        lines.append("Assumptions, which the data cannot check:")
        return "\n".join(lines + [f"- {each}" for each in self.assumptions()])
