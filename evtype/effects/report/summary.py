"""What `evtype effect` found, as tables and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evtype.effects.report import tables
from evtype.effects.tables.names import listing, shown
from evtype.results import amount

POOR_OVERLAP = 0.02  # The share of rows without overlap, above which the average is suspect.
TITLES = {"cauchy-ab": "Cauchy AB", "gaussian-ab": "Gaussian AB", "point-ab": "point AB"}
TITLES["auto"] = "a cross-fitted stack of linear models, boosted trees and an abduction network"
TITLES |= {"partial-graph": "partial graph", "discocate": "DiscoCATE (our reading of a draft)"}
CONTRASTS = {"effect": "mean", "median_effect": "median", "robust_effect": "robust mean"}
AMONG = {"treated": " among the treated", "overlap": " among rows that could have had either arm"}
AMONG |= {"all": "", "experiments": " among rows like the experiments'"}
OVERLAP_WARNING = (
    "Overlap is poor: the average rests on extrapolation, and its interval is too narrow. With two "
    "arms, --target overlap asks only about rows that could have had either."
)


def _interval(low: float, high: float) -> str:
    return f"95% interval {amount(low)} to {amount(high)}"


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


@dataclass(frozen=True, repr=False)
class Effects:
    """What `evtype.effect` returns. Print it for the report, or read its parts.

    `rows` has each row's effect. `averages`, `subgroups`, `curve` and `balance` are tables, which
    are empty where they do not apply. For example, `found.subgroups[["group", "low", "high"]]`.
    """

    rows: pd.DataFrame
    estimator: Any
    method: str
    subgroups: pd.DataFrame
    notes: Sequence[str]

    @cached_property
    def averages(self) -> pd.DataFrame:
        return tables.averages(self.estimator)

    @cached_property
    def curve(self) -> pd.DataFrame:
        return tables.curve(self.estimator)

    @cached_property
    def balance(self) -> pd.DataFrame:
        return tables.balance(self.estimator)

    @property
    def p_constant(self) -> float | None:
        """The p-value of the test that the effect is the same whatever the covariates."""
        return self.estimator.scores_ and self.estimator.scores_.p_constant

    @property
    def p_conflict(self) -> float | None:
        """The p-value of the test that the experiments and the records show the same effect."""
        return (gap := self.estimator.fitted_.sources.get("conflict")) and gap.p_value

    @property
    def column(self) -> str:
        return next(name for name in CONTRASTS if name in self.rows)

    def findings(self) -> dict[str, str]:
        fitted, sample = self.estimator.fitted_, self.estimator.sample_
        outcome, treatment = sample.names
        change = "if treated" if sample.arms else f"per unit of {treatment}"
        change += ", from {:.4g} to {:.4g}".format(*fitted.dose.quartiles) if fitted.dose else ""
        whose = AMONG["experiments" if fitted.sources else sample.target]
        what = f"on the mean of {outcome}{whose if sample.arms else ' ' + change}"
        found, lines = {}, self.averages[-1:] if fitted.sources else self.averages
        for line in lines.itertuples():
            title = f"Average effect of {line.arm}" if len(lines) > 1 else "Average effect"
            interval = _interval(line.low, line.high)
            found[title] = f"{amount(line.effect)} {what} ({interval}; {fitted.average_kind})"
        if gap := fitted.sources.get("conflict"):
            found["Experiments and records"] = (
                f"they {'' if gap.p_value < 0.05 else 'show no '}conflict ({_p(gap.p_value)}). The "
                f"records add {amount(gap.value)} to the effect ({_interval(*gap.interval())}). "
                "The interval above rests on the experiments, so it holds even if records mislead."
            )
        if arms := sample.arms:
            counts = enumerate(np.bincount(sample.t.astype(int)))
            first, *rest = (f"{treatment} = {shown(arms[k])} ({n:,} rows)" for k, n in counts)
            found["Arms"] = f"the control is {first}, and the treated is {', or '.join(rest)}"
        if self.estimator.scores_:
            found |= self._diagnostics(" in the experiments" if fitted.sources else "")
        found["Method"] = TITLES.get(self.method, self.method)
        text = f"the change in the {CONTRASTS[self.column]} of {outcome} {change}, among rows with"
        return found | {"Each row's effect": f"{text} its covariates.{self._spread()}"}

    def _spread(self) -> str:
        low, high = map(amount, self.rows[self.column].quantile([0.05, 0.95]))
        text = f" Over the whole table these average {amount(self.rows[self.column].mean())}."
        if low != high:
            text += f" 90% lie from {low} to {high}, which is their spread and not an interval."
        return "" if "arm" in self.rows else text

    def _diagnostics(self, where: str) -> dict[str, str]:
        scores, found = self.estimator.scores_, {}
        if (p := self.p_constant) is not None:
            found["Do effects vary"] = f"{'yes' if p < 0.05 else 'no clear sign of it'} ({_p(p)})"
        if not scores.is_dose:
            least, most = np.quantile(scores.chance[:, 1:], [0.01, 0.99])
            found["Overlap" + where] = (
                f"the chance of treatment runs from {least:.1%} to {most:.1%} in 98% of rows, and "
                f"{scores.share_without_overlap:.1%} of the averaged rows have almost no chance of "
                "one arm."
            )
        if len(sizes := self.balance.set_index("covariate")[["before", "after"]].abs()):
            before, after = (f"{x.max():.2f} ({x.idxmax()})" for _, x in sizes.items())
            gap = "correlation with the dose" if scores.is_dose else "gap in standard deviations"
            text = f"the largest {gap} is {before} before adjusting, and {after} after."
            found["Balance" + where] = text
        if len(shares := self.averages.filter(like="robustness").dropna()):
            value, interval = (", ".join(x.map("{:.1%}".format)) for _, x in shares.items())
            found["Hidden confounding"] = (
                f"to bring the average to zero, a confounder would have to explain {value} of what "
                "the covariates leave unexplained in both the outcome and the treatment; to bring "
                f"the interval to zero, {interval}."
            )
        return found

    def warnings(self) -> list[str]:
        scores = self.estimator.scores_
        is_poor = scores and not scores.is_dose and scores.share_without_overlap > POOR_OVERLAP
        return [*self.estimator.fitted_.warnings, *([OVERLAP_WARNING] if is_poor else [])]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that the words leave out, as text."""
        sources, found = self.averages.dropna(subset="source"), dict[str, pd.DataFrame]()
        for title, table in [
            ("Sources", sources),
            ("Subgroups", self.subgroups),
            ("Mean outcome at each dose", self.curve[::5]),
        ]:
            idle = ["standard_error", *([] if "arm" in self.rows else ["arm"])]
            table = table.drop(columns=idle, errors="ignore").dropna(axis=1, how="all")
            numbers = table.select_dtypes(float).map(amount, "ignore").fillna("–")
            found |= {title: table.assign(**numbers)} if len(table) else {}
        return found

    def assumptions(self) -> list[str]:
        fitted, sample = self.estimator.fitted_, self.estimator.sample_
        (outcome, treatment), names = sample.names, [c.name for c in fitted.design.columns]
        both = f"both {treatment} and {outcome}" + " in the experiments" * bool(fitted.sources)
        adjusted = [
            f"Nothing but the covariates ({listing(names, 12)}) affects {both}.",
            f"No covariate is affected by {treatment} or {outcome}.",
        ]
        if self.method == "partial-graph":
            adjusted.append("The stated knowledge is true.")
        units = "clusters" if (n := sample.cluster.max() + 1) < len(sample.y) else "rows"
        return [
            *(adjusted if names else [f"Nothing affects {both}, as in a randomised trial."]),
            "Every kind of row could have had each treatment.",
            f"The {n:,} {units} are independent, and treating one does not affect another.",
        ]

    def __repr__(self) -> str:
        lines = [f"Warning: {each}" for each in self.warnings()]
        lines += [f"{title}: {text}" for title, text in self.findings().items()]
        for title, table in self.tables().items():
            lines += [f"{title}, with 95% intervals:", table.to_string(index=False)]
        lines += [f"Note: {note}" for note in self.notes]
        lines.append("Assumptions, which the data cannot check:")
        return "\n".join(lines + [f"- {each}" for each in self.assumptions()])
