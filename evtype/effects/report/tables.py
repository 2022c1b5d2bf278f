"""The tables of a report, all from one estimator's scores."""

from typing import Any

import numpy as np
import pandas as pd

from evtype.effects.default.scores import Average
from evtype.effects.sample import MIN_CLUSTERS, MIN_PER_ARM
from evtype.effects.tables.names import shown

NUMBERS = ["effect", "low", "high", "standard_error"]


def _numbers(average: Average) -> dict[str, float]:
    return dict(
        zip(NUMBERS, [average.value, *average.interval(), average.standard_error], strict=True)
    )


def _arms(estimator: Any) -> list[tuple[str | None, np.ndarray]]:
    names = [*map(shown, estimator.sample_.arms[1:])] if estimator.sample_.arms else [None]
    return list(zip(names, estimator.sample_.contrasts, strict=True))


def averages(estimator: Any) -> pd.DataFrame:
    """A line for each arm but the control; or one for the experiments, the records and both."""
    fitted, scores = estimator.fitted_, estimator.scores_
    lines = [
        {"source": name, "arm": shown(fitted.arms[1])} | _numbers(average)
        for name, average in fitted.sources.items()
        if name != "conflict"
    ]
    for arm, contrast in _arms(estimator) if fitted.average and not lines else ():
        average = fitted.means.contrast(contrast) if fitted.means else fitted.average
        lines.append(line := {"arm": arm} | _numbers(average))
        if fitted.means:
            line["robustness"] = scores.robustness(contrast, average.value)
            line["robustness_interval"] = scores.robustness(
                contrast, np.clip(0, *average.interval())
            )
    return pd.DataFrame(
        lines, columns=["source", "arm", *NUMBERS, "robustness", "robustness_interval"]
    )


def subgroups(estimator: Any, labels: pd.Series | None) -> pd.DataFrame:
    """`labels` has the subgroup of each averaged row. Too small a group gets no figures."""
    sample, scores, lines = estimator.sample_, estimator.scores_, []
    columns = ["by", "group", "arm", "rows", *NUMBERS]
    if labels is None:
        return pd.DataFrame(columns=columns)
    t = sample.t[sample.scored]
    for name in labels.cat.categories:
        own = np.asarray(labels == name)
        for level, (arm, contrast) in enumerate(_arms(estimator), 1):
            sides = [own & (t == k) for k in (0, level)] if arm else [own]
            least = MIN_PER_ARM * (1 if arm else len(contrast))
            is_enough = all(
                s.sum() >= least and len(set(scores.cluster[s])) >= MIN_CLUSTERS for s in sides
            )
            lines.append({"by": labels.name, "group": name, "arm": arm, "rows": own.sum()})
            lines[-1] |= _numbers(scores.means(own).contrast(contrast)) if is_enough else {}
    return pd.DataFrame(lines, columns=columns)


def curve(estimator: Any) -> pd.DataFrame:
    """The mean outcome if every row had the dose, over the middle 95% of the doses."""
    dose, means = estimator.fitted_.dose, estimator.fitted_.means
    doses = np.linspace(dose.knots[0], dose.knots[-1], 41) if dose else ()
    lines = [{"dose": each} | _numbers(means.contrast(dose(each))) for each in doses]
    return pd.DataFrame(lines, columns=["dose", *NUMBERS]).rename(columns={"effect": "outcome"})


def balance(estimator: Any) -> pd.DataFrame:
    """How far each covariate differs between an arm and the control, in pooled standard deviations,
    before and after weighting. For a dose: its correlation with the dose, and with what is left."""
    sample, scores, lines = estimator.sample_, estimator.scores_, []
    for column in estimator.fitted_.design.columns if scores else ():
        x, weight = column.raw(sample.x[column.name][sample.scored]), scores.weight
        names = [f"{column.name} = {level}" for level in column.levels] or [column.name]
        names += [f"{column.name} is missing"] * column.has_gaps
        varies = np.ptp(x, axis=0) > 0  # In a trial's rows, some inputs of the records may not.
        x, names = (x - weight @ x / weight.sum())[:, varies], np.array(names, object)[varies]
        for level, (arm, _) in enumerate(_arms(estimator), 1):
            if arm is None:
                dose = (scores.q - np.average(scores.q, 0, weight)) @ sample.dose.knots
                left = (scores.q - scores.chance) @ sample.dose.knots
                gaps = [
                    weight * t @ x / np.sqrt(weight @ t**2 * (weight @ x**2)) for t in (dose, left)
                ]
            else:
                plain, weighted = (
                    (w := weight[:, None] * each[:, [0, level]]).T / w.sum(0)[:, None]
                    for each in (scores.q, scores.tilt[1][:, None] * scores.inverse)
                )
                spread = np.sqrt(np.mean(plain @ x**2 - (plain @ x) ** 2, 0).clip(min=1e-300))
                gaps = [np.diff(each @ x, axis=0)[0] / spread for each in (plain, weighted)]
            lines += [(name, arm, *both) for name, *both in zip(names, *gaps, strict=True)]
    return pd.DataFrame(lines, columns=["covariate", "arm", "before", "after"])
