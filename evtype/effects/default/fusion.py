"""Weigh experiments against records, among rows like the experiments'.

The records' predictions become covariates of the trial, which keeps its interval valid whatever is
wrong with them. The trial's held-out rows then decide how much of the records' effects is used.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from evtype.effects.default.crossfit import CrossFit, Setup, Workers, chances, cross_fit
from evtype.effects.default.members import Levels, Member
from evtype.effects.default.scores import NEAR_BOUND, POOR_OVERLAP, Average, PerLevel, Scores
from evtype.effects.sample import Sample

OUTCOME, EFFECT = "(outcome in the records)", "(effect in the records)"
# At a gap of this many standard errors the records are half believed, and at 3 hardly at all.
# So they never move the trial's average by over 1.2 of its standard errors.
HALF_TRUST = 1.8


def with_records(table: pd.DataFrame, raw: Levels) -> pd.DataFrame:
    return table.assign(**dict(zip([OUTCOME, EFFECT], raw, strict=False)))


def trusting(setup: Setup) -> Member:
    """The records' predictions as they are, but for each arm's level."""
    design, units, _, task, _ = setup
    line = np.zeros((2, 1 + design.n_inputs), np.float32)
    for column in (column for column in design.columns if column.name in (OUTCOME, EFFECT)):
        at = 1 + design.names.index(column.name)
        line[int(column.name == EFFECT) :, at] = column.spread[0] / units.spread
    said = line[:, 1:] @ task.x.numpy().T
    line[:, 0] = (task.weight * (task.y - task.at_own(said))) @ task.q / (task.weight @ task.q)
    return Member(said + line[:, :1], {"line": torch.from_numpy(line)})


def chance_of_trial(sample: Sample, workers: Workers) -> PerLevel:
    """Each row's cross-fitted chance of being a record, and of being in the trial."""
    source = replace(sample, t=1.0 * sample.is_experiment)
    return chances(source, workers, Setup.of(source, workers))


def overlap_warnings(sample: Sample, joining: PerLevel) -> tuple[str, ...]:
    """Covariates may set the trial apart together, though none does alone."""
    share_of_records = np.average(~sample.is_experiment, weights=sample.weight)
    is_apart = joining[sample.is_experiment, 0] < NEAR_BOUND * share_of_records
    if (share := is_apart.mean()) <= POOR_OVERLAP:
        return ()
    return (
        f"{share:.0%} of the trial's rows are unlike nearly all records. So the records' average "
        "rests on extrapolation, its interval is too narrow, and a conflict may be overstated.",
    )


def sources(
    sample: Sample, joining: PerLevel, trial: Scores, records: CrossFit, workers: Workers
) -> dict[str, Average]:
    """The average from each source, and their gap. An arm that the records lack is the trial's."""
    is_trial, arms = sample.is_experiment, np.unique(sample.t[~sample.is_experiment]).astype(int)
    # One treatment, whose levels are the trial's arms and then the records'.
    q, chance, outcome = np.zeros((3, len(is_trial), 2 + len(arms)))
    chance[:] = np.repeat(joining[:, ::-1] / [2, len(arms)], [2, len(arms)], 1)
    for rows, levels, own in [
        (is_trial, slice(2), trial),
        (~is_trial, slice(2, None), records.scores),
    ]:
        q[rows, levels], outcome[rows, levels] = own.q, own.outcome
        chance[rows, levels] *= own.chance * own.q.shape[1]
    outcome[is_trial, 2:] = workers.in_chunks(records.outcomes, sample.x[is_trial]).T
    means = Scores(
        sample.y, q, chance, outcome, sample.weight, sample.cluster, "experiments"
    ).means()
    level = np.eye(q.shape[1])
    control, treated = (level[2 + list(arms).index(k) if k in arms else k] for k in (0, 1))
    gap = treated - control - level[1] + level[0]
    conflict, valid = means.contrast(gap), trial.means().contrast(np.array([-1, 1]))
    # Without bias, taking this share of the gap would give the least variance.
    noise = conflict.standard_error**2 + 1e-300
    share = np.clip((level[0] - level[1]) @ means.covariance @ gap / noise, 0, 1)
    from_records = (
        share * conflict.value / (1 + min(conflict.value**2 / noise / HALF_TRUST**2, 1e9) ** 3)
    )
    alone = cross_fit(sample[is_trial], workers).scores
    return {
        "experiments": alone.means().contrast(np.array([-1, 1])),
        "records": means.contrast(treated - control),
        "both": valid.replace(value=valid.value + from_records, from_records=from_records),
        "conflict": conflict,
    }
