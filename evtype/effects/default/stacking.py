"""Blend members by their errors on held-out rows: for the treatment, the outcome and the effect."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.optimize import nnls

from evtype.effects.abduction.fitting import Recipe
from evtype.effects.default import members as models
from evtype.effects.default.members import Levels, Member, State, Task, Trees, linear, trees
from evtype.effects.default.terms import clear_terms, with_steps, with_terms

# A doubt is how much evidence a term needs to stay in a model, on the scale of a χ² statistic.
# These were chosen on the validation kinds of table, and on IHDP's first ten replications.
NUISANCE_DOUBT, EFFECT_DOUBT, STEP_DOUBT, VARIATION_DOUBT = 1, 3, 4, 2
NUISANCE_TREES = Trees(leaves=8, rate=0.15, doubt=4)
EFFECT_TREES = Trees(leaves=4, rate=0.1, doubt=4)
SHORT, LONG = 1500, 15_000  # Rows.


@contextmanager
def side_by_side() -> Iterator[ThreadPoolExecutor]:
    """As many workers as torch has threads, while torch itself keeps to one."""
    models.tree_library()  # Here, its message can reach the user.
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(n_threads, initializer=models.tree_library)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)


def folds(t: np.ndarray, n_folds: int, seed: int, cluster: np.ndarray | None = None) -> np.ndarray:
    """A fold for each row, with the treatment spread evenly and each cluster kept whole."""
    cluster = np.arange(len(t)) if cluster is None else np.unique(cluster, return_inverse=True)[1]
    level = np.bincount(cluster, t) / np.bincount(cluster)
    if len(np.unique(level)) > 20:
        level = np.floor(level.argsort().argsort() * 5 / len(level))
    order = np.lexsort([np.random.default_rng(seed).random(len(level)), level])
    return (order.argsort() % n_folds)[cluster]


def splits(
    t: np.ndarray, cluster: np.ndarray, seed: int, repeats: int | None
) -> Bool[np.ndarray, "split row"]:
    """The rows that each split holds out. A small table is split afresh several times."""
    n_folds, repeats = 5 if len(t) < LONG else 3, repeats or 1 + (len(t) < SHORT)
    dealt = [folds(t, n_folds, 1000 * seed + repeat, cluster) for repeat in range(repeats)]
    return np.stack([fold == k for fold in dealt for k in range(n_folds)])


def shares(errors: dict[Any, Float[np.ndarray, " row"]], weight: np.ndarray) -> dict[Any, float]:
    """Not negative, summing to one, and with the least squared error."""
    scaled = np.stack(list(errors.values()), 1) * weight[:, None] ** 0.5
    root = np.linalg.qr(scaled / (np.linalg.norm(scaled[:, 0]) or 1), "r")
    found, _ = nnls(np.r_[root, np.ones((1, len(errors)))], np.r_[np.zeros(len(root)), 1])
    found[found < 0.02 * found.sum()] = 0  # Too little to be worth the time of predicting.
    return {name: x / found.sum() for name, x in zip(errors, found, strict=True) if x}


def blend(task: Task, members: dict[str, Member]) -> tuple[Levels, dict[str, float]]:
    errors = {name: task.y - task.at_own(each.held_out) for name, each in members.items()}
    found = shares(errors, task.weight)
    return np.sum([share * members[name].held_out for name, share in found.items()], 0), found


def kept(members: dict[str, Member], found: dict[str, float]) -> State:
    states = {name: members[name].state for name in found}
    return {"members": states, "shares": {name: torch.tensor(x) for name, x in found.items()}}


def nuisance_members(task: Task) -> dict[str, Member]:
    members = linear(task, NUISANCE_DOUBT)
    if task.n_plain:
        members["trees"] = trees(task, members["sparse"], NUISANCE_TREES)
    is_amount = task.y.min() >= 0 and (task.y > 0).sum() >= 30
    is_outcome = task.q.shape[1] > 1 and not task.is_chance
    if is_amount and is_outcome and (found := models.two_part(task, NUISANCE_DOUBT)):
        members["two_part"] = found
    return members


def network_member(task: Task, seed: int) -> Member:
    """It matters most on a short table, where trees and ramps have too few rows."""
    steps = 300 if len(task.y) < SHORT else 160 if len(task.y) < LONG else 400
    recipe = Recipe(members=len(task.held), penalties=(3,), steps=steps, random_state=seed)
    return models.network(task, recipe)


def effect_members(task: Task, names: list[str]) -> dict[str, Member]:
    paired = with_terms(task, pairs := [*clear_terms(task)])
    members = linear(paired, EFFECT_DOUBT)
    members["trees"] = trees(paired, members.pop("constant"), EFFECT_TREES)
    if stepped := with_steps(task, pairs, names):
        members["steps"] = linear(stepped, STEP_DOUBT)["sparse"]
    return members


def effect_shares(said: dict[Any, np.ndarray], task: Task) -> dict[Any, float]:
    """Only how effects vary is at stake, since the average sets their level."""
    said = {name: x - np.average(x, weights=task.weight) for name, x in said.items()}
    found = shares({None: task.y} | {name: task.y - x for name, x in said.items()}, task.weight)
    found.pop(None, None)
    # Some of many members fit the noise by luck, so weak evidence of any variation is discounted.
    gains = task.weight * task.y * sum(share * said[name] for name, share in found.items())
    trust = 1 - VARIATION_DOUBT * (gains @ gains) / (gains.sum() ** 2 or 1)
    return {name: share * trust for name, share in found.items() if trust > 0}
