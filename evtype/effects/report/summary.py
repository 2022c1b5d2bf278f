"""What `evtype effect` found, as tables and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evtype.effects.default.scores import POOR_OVERLAP
from evtype.effects.report import tables
from evtype.effects.sample import MIN_CLUSTERS, MIN_PER_ARM
from evtype.effects.tables.names import listing, shown
from evtype.results import amount

TITLES = {
    "auto": "a cross-fitted stack (a weighted blend) of linear models, boosted trees and a network",
    "cauchy-ab": "an abduction network with a Cauchy latent variable",
    "gaussian-ab": "an abduction network with a Gaussian latent variable",
    "point-ab": "an abduction network with a point estimate of its latent variable",
    "partial-graph": "the partial-graph model",
    "discocate": "DiscoCATE (our reading of an unfinished draft)",
}
CONTRASTS = {"effect": "mean", "median_effect": "median", "robust_effect": "robust mean"}
AMONG = {"treated": " among the treated", "overlap": " among rows that could have had either arm"}
AMONG |= {"all": "", "experiments": " among rows like the trial's"}
GAP = "difference between the arms in a covariate, in standard deviations,"
OVERLAP_WARNING = (
    "Overlap is poor: the average rests on extrapolation, and its interval is too narrow. With two "
    "arms, --target overlap asks only about rows that could have had either."
)


def _rounded(value: float, standard_error: float) -> str:
    """To the second digit of its standard error, since further digits are noise."""
    if np.isnan(value):
        return "–"
    if not 1e-6 < standard_error < 1e12:
        return amount(value)
    return f"{value:+,.{max(0, 1 - int(np.floor(np.log10(standard_error))))}f}"


def _interval(ends: tuple[float, float], standard_error: float) -> str:
    return "95% interval " + " to ".join(_rounded(end, standard_error) for end in ends)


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
            value = _rounded(line.effect, line.standard_error)
            interval = _interval((line.low, line.high), line.standard_error)
            found[title] = f"{value} {what} ({interval}; {fitted.average_kind})"
        if gap := fitted.sources.get("conflict"):
            found["Trial and records"] = (
                f"they {'' if gap.p_value < 0.05 else 'show no '}conflict ({_p(gap.p_value)}). The "
                f"records' estimated bias is {_rounded(gap.value, gap.standard_error)} "
                f"({_interval(gap.interval(), gap.standard_error)}). The average effect's "
                "interval rests on the trial, so it holds even if the records are biased."
            )
        if arms := sample.arms:
            named = (f"{treatment} = {shown(arm)} ({self._count(k)})" for k, arm in enumerate(arms))
            first, *rest = named
            found["Arms"] = f"the control is {first}, and the treated is {', or '.join(rest)}"
        if self.estimator.scores_:
            found |= self._diagnostics()
        found["Method"] = TITLES.get(self.method, self.method)
        text = f"the change in the {CONTRASTS[self.column]} of {outcome} {change}, among rows with"
        return found | {"Each row's effect": f"{text} its covariates.{self._spread()}"}

    @property
    def where(self) -> str:
        """Beside records, subgroups and diagnostics are those of the trial's rows."""
        return " in the trial" * bool(self.estimator.fitted_.sources)

    def _count(self, arm: int) -> str:
        is_own, is_trial = self.estimator.sample_.t == arm, self.estimator.sample_.is_experiment
        if is_trial is None:
            return f"{is_own.sum():,} rows"
        return f"{is_own[is_trial].sum():,} trial rows and {is_own[~is_trial].sum():,} records"

    def _spread(self) -> str:
        low, high = map(amount, self.rows[self.column].quantile([0.05, 0.95]))
        text = f" Over the whole table these average {amount(self.rows[self.column].mean())}."
        if low != high:
            text += f" 90% lie from {low} to {high}, which is their spread and not an interval."
        return "" if "arm" in self.rows else text

    def _diagnostics(self) -> dict[str, str]:
        scores, where, found = self.estimator.scores_, self.where, {}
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
            gap = "correlation of a covariate with the dose" if scores.is_dose else GAP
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
            ("Subgroups" + self.where, self.subgroups),
            ("Mean outcome at each dose", self.curve[::5]),
        ]:
            idle = ["standard_error", *([] if "arm" in self.rows else ["arm"])]
            idle += ["robustness", "robustness_interval"]
            numbers = {
                name: [*map(_rounded, column, table["standard_error"], strict=True)]
                for name, column in table.filter(["effect", "outcome", "low", "high"]).items()
            }
            numbers |= {"dose": [*map(amount, table["dose"])]} if "dose" in table else {}
            if len(table):
                found[title] = table.assign(**numbers).drop(columns=idle, errors="ignore")
        return found

    def subgroup_notes(self) -> list[str]:
        if self.subgroups.empty:
            return []
        notes = [
            "For a subgroup, use the table of subgroups. The rows' effects are shrunk towards the "
            "overall average, so their mean in a subgroup is biased."
        ]
        if self.where:
            notes.append(
                "Subgroups count only the trial's rows. The records help only by predicting their "
                "outcomes."
            )
        if self.subgroups["effect"].isna().any():
            unit = "in each arm" if self.estimator.sample_.arms else "for each knot of the curve"
            notes.append(
                f"A subgroup shown as – is too small. It needs {MIN_PER_ARM} rows {unit}, and "
                f"with --cluster, {MIN_CLUSTERS} clusters."
            )
        return notes

    def assumptions(self) -> list[str]:
        fitted, sample = self.estimator.fitted_, self.estimator.sample_
        (outcome, treatment), names = sample.names, [c.name for c in fitted.design.columns]
        both = f"both {treatment} and {outcome}"
        adjusted = [
            f"Nothing but the covariates ({listing(names, 12)}) affects {both}.",
            f"No covariate is affected by {treatment} or {outcome}.",
        ]
        if fitted.sources:
            adjusted[0] = f"In the trial, {treatment} was assigned at random."
        if self.method == "partial-graph":
            adjusted.append("The stated knowledge is true.")
        units = "clusters" if (n := sample.cluster.max() + 1) < len(sample.y) else "rows"
        return [
            *(adjusted if names else [f"Nothing affects {both}{self.where}, as if randomised."]),
            "Every kind of row could have had each treatment.",
            f"The {n:,} {units} are independent, and treating one does not affect another.",
        ]

    def __repr__(self) -> str:
        lines = [f"Warning: {each}" for each in self.warnings()]
        lines += [f"{title}: {text}" for title, text in self.findings().items()]
        for title, table in self.tables().items():
            lines += [f"{title}, with 95% intervals:", table.to_string(index=False)]
        lines += [f"Note: {note}" for note in (*self.subgroup_notes(), *self.notes)]
        lines.append("Assumptions, which the data cannot check:")
        return "\n".join(lines + [f"- {each}" for each in self.assumptions()])
