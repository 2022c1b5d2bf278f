"""From a sample to its scores, and from those to a model of each row's effect."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool

from evtype.effects.default import stacking
from evtype.effects.default.members import Levels, Member, State, Task, predict
from evtype.effects.default.scores import LEAST_CHANCE, PerLevel, Scores
from evtype.effects.default.stacking import blend, kept, side_by_side
from evtype.effects.default.terms import clear_terms, with_terms
from evtype.effects.design import MANY_LABELS, Design, Units
from evtype.effects.sample import Sample
from evtype.progress import Progress, silent
from evtype.settings import Settings

MAX_TRAINED, ROWS_AT_ONCE, N_RAMPS = 200_000, 25_000, 6


@dataclass(frozen=True)
class Workers:
    """The threads that fit an estimator's models, and the settings that those fits share."""

    pool: Executor
    seed: int
    repeats: int | None = None
    progress: Progress = silent

    def in_chunks(self, read: Callable[[pd.DataFrame], Levels], table: pd.DataFrame) -> Levels:
        chunks = [
            table.iloc[at : at + ROWS_AT_ONCE] for at in range(0, len(table) or 1, ROWS_AT_ONCE)
        ]
        parts = []
        for part in self.pool.map(read, chunks):
            parts.append(part)
            if len(chunks) > 4:
                self.progress("predicting", len(parts), len(chunks))
        return np.concatenate(parts, 1)


class Model(Settings):
    """With its state, this predicts the mean outcome at each level, from the covariates."""

    design: Design
    units: Units
    share: tuple[float, ...]  # Of each level, in the fitted rows.
    is_partial: bool = False  # The design lacks some covariates, so only effects are predicted.
    shift: tuple[float, ...] = ()  # Added to the effects, so that their mean is the average.

    def raw(self, state: State, table: pd.DataFrame) -> Levels:
        """The control's outcome, then each level's effect, before they are shifted and bounded."""
        design, n_levels = self.design, len(self.share)
        x, effects = design(table), np.zeros((n_levels, len(table)))
        members = {
            n: predict(m, x, design.n_plain, n_levels) for n, m in state.get("members", {}).items()
        }
        for level, own in state.get("effects", {}).items():
            effects[int(level)] = _blended(own, x, design, 1)[0]
            for name, share in own.get("contrasts", {}).items():
                effects[int(level)] += float(share) * (members[name][int(level)] - members[name][0])
        outcome = sum(float(share) * members[n] for n, share in state.get("shares", {}).items())
        effects[0] = self.share @ (outcome - effects) + self.units.centre / self.units.spread
        return effects * self.units.spread

    def bounded(self, raw: Levels) -> Levels:
        (low, high), shift = self.units.bounds, np.array(self.shift)
        effects = np.r_[0 * raw[:1], (raw[1:] + shift[1:, None]).clip(low - high, high - low)]
        control = raw[0] - shift @ self.share
        return effects + control.clip(low - effects.min(0), high - effects.max(0))

    def centred(self, raw: Levels, counted: np.ndarray, means: np.ndarray) -> Model:
        """Shifted until the rows' effects average to the differences of these means."""
        model = self.replace(shift=(0,) * len(raw))
        for _ in range(20):  # Once is enough, unless bounds hold some rows back.
            gap = means - np.average(model.bounded(raw), 1, counted)
            if np.ptp(gap) < 1e-12 * self.units.spread:
                break
            model = self.replace(shift=tuple(model.shift + gap - gap[0]))
        return model


def _blended(state: State, x: Any, design: Design, n_levels: int) -> Levels:
    total = np.zeros((n_levels, len(x)))
    for name, share in state.get("shares", {}).items():
        total += float(share) * predict(state["members"][name], x, design.n_plain, n_levels)
    return total


class Setup(NamedTuple):
    """The regression of the outcome, without and with products, on the rows that are trained on."""

    design: Design
    units: Units
    rows: Bool[np.ndarray, " row"]
    plain: Task
    task: Task

    @classmethod
    def of(cls, sample: Sample, workers: Workers) -> Setup:
        apart = sample.kept_apart
        n_parts = min(-(-len(apart) // MAX_TRAINED), 1 + apart.max() // 50)
        rows = stacking.folds(sample.t, n_parts, workers.seed, apart) == 0
        some = sample if rows.all() else sample[rows]
        design, units = Design.of(sample.x, N_RAMPS), Units.for_means(sample.y)
        y, weight = (some.y - units.centre) / units.spread, some.weight / some.weight.mean()
        held = stacking.splits(some.t, apart[rows], workers.seed, workers.repeats)
        task = Task(
            design(some.x), some.q, y, weight, held, design.groups, design.n_plain, workers.pool
        )
        task = replace(task, is_chance=len(np.unique(sample.y)) == 2)
        return cls(design, units, rows, task, with_terms(task, [*clear_terms(task)]))

    def extended(
        self, held_out: Levels, state: State, table: pd.DataFrame, workers: Workers
    ) -> Levels:
        """No model saw the rows that were not trained on, so all of them predict those."""
        if self.rows.all():
            return held_out
        found = workers.in_chunks(
            lambda some: _blended(state, self.design(some), self.design, len(held_out)), table
        )
        found[:, self.rows] = held_out
        return found


class CrossFit(NamedTuple):
    scores: Scores
    setup: Setup
    trained: Scores  # Of the rows that were trained on.
    members: dict[str, Member]
    shares: dict[str, float]

    def outcomes(self, table: pd.DataFrame) -> Levels:
        """What the outcome's blend predicts for other rows."""
        (design, units, *_), state = self.setup, kept(self.members, self.shares)
        if not design.n_inputs:
            return np.tile(self.scores.outcome[:1].T, len(table))
        found = _blended(state, design(table), design, self.scores.q.shape[1])
        return (units.centre + units.spread * found).clip(*units.bounds)


def chances(sample: Sample, workers: Workers, setup: Setup) -> PerLevel:
    """The cross-fitted mean of q. For arms, that is the chance of each."""
    task = setup.task
    share, is_dose = np.average(sample.q, 0, sample.weight), sample.arms is None
    found = np.tile(share, (len(sample.y), 1))
    if not task.n_plain or len(share) == 1:
        return found
    for level in range(first := int(is_dose or len(share) == 2), len(share)):
        own = replace(task, y=task.q[:, level], q=np.ones((len(task.y), 1)), is_chance=not is_dose)
        held_out, weights = blend(own, members := stacking.nuisance_members(own))
        found[:, level] = setup.extended(held_out, kept(members, weights), sample.x, workers)[0]
    if first:
        found[:, 0] = 1 - found[:, 1:].sum(1)
    if is_dose:
        return found
    found = found.clip(LEAST_CHANCE * share, 1)
    return found / found.sum(1, keepdims=True)


def cross_fit(
    sample: Sample, workers: Workers, more: Callable[[Setup], Member] | None = None
) -> CrossFit:
    """Each row's chances and outcomes come from models that were fitted without it."""
    workers.progress("fitting", 0, 3)
    _, units, rows, _, task = setup = Setup.of(sample, workers)
    network = task.n_plain and workers.pool.submit(stacking.network_member, task, workers.seed)
    chance = chances(sample, workers, setup)
    workers.progress("fitting", 1, 3)
    members = stacking.nuisance_members(task) | ({"network": network.result()} if network else {})
    members |= {"records": more(setup)} if more else {}
    # Blending in a member that blurs many small sites would leave some of their confounding in.
    blurred = ("constant", "network") * bool(MANY_LABELS in task.groups[0])
    held_out, weights = blend(task, {n: m for n, m in members.items() if n not in blurred})
    outcome = setup.extended(held_out, kept(members, weights), sample.x, workers).T
    outcome = (units.centre + units.spread * outcome).clip(*units.bounds)
    if not network:  # Nothing is left to overfit, so the result is the plain difference of means.
        root = sample.weight**0.5
        outcome[:] = np.linalg.lstsq(sample.q * root[:, None], sample.y * root)[0]
    parts = sample.y, sample.q, chance, outcome, sample.weight, sample.cluster
    scores = Scores(*parts, target=sample.target, is_dose=sample.arms is None)
    trained = scores.only(rows)
    if network and sample.contrasts:
        scores = replace(scores, p_constant=trained.test_constant(task.x.numpy(), sample.contrasts))
    workers.progress("fitting", 2, 3)
    return CrossFit(scores, setup, trained, members, weights)


def doubly_robust(sample: Sample, seed: int, progress: Progress = silent) -> Scores:
    with side_by_side() as pool:
        return cross_fit(sample, Workers(pool, seed, None, progress)).scores


def learn_effects(fit: CrossFit, modifiers: Design | None = None) -> tuple[Model, State]:
    """Regress the rows' noisy effects on the covariates. The outcome's members compete too."""
    design, units, _, task, _ = fit.setup
    n_levels, share = task.q.shape[1], np.average(task.q, 0, task.weight).tolist()
    model = Model(design=modifiers or design, units=units, share=share, is_partial=bool(modifiers))
    state = {"members": {}, "shares": {}} if modifiers else kept(fit.members, fit.shares)
    if modifiers:
        x = task.x[:, torch.from_numpy(np.isin(design.names, modifiers.names))]
        task = replace(task, x=x, groups=modifiers.groups, n_plain=modifiers.n_plain)
    for level in range(1, n_levels * bool(task.n_plain)):
        noisy, weight = fit.trained.of_rows(np.eye(n_levels)[level] - np.eye(n_levels)[0])
        y = (noisy - np.average(noisy, weights=weight)) / units.spread
        own = replace(task, y=y, q=np.ones((len(y), 1)), weight=weight, is_chance=False)
        members = stacking.effect_members(own, model.design.names)
        said = {(name, True): each.held_out[0] for name, each in members.items()}
        for name, each in fit.members.items() if not modifiers else ():
            said[name, False] = each.held_out[level] - each.held_out[0]
        said.pop(("constant", False), None)
        found = stacking.effect_shares(said, own)
        effect = kept(members, {name: x for (name, is_own), x in found.items() if is_own})
        effect["contrasts"] = {
            name: torch.tensor(x) for (name, is_own), x in found.items() if not is_own
        }
        state["members"] |= {name: fit.members[name].state for name in effect["contrasts"]}
        state.setdefault("effects", {})[str(level)] = effect
    return model, state
