"""The models that a stack blends. Each is fitted once for each split of the rows.

A member's `state` is a nest of tensors that says what the member is, so one function predicts.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.special import expit
from torch import Tensor

from evtype.effects.abduction.fitting import Recipe, Rows, fit_networks
from evtype.effects.abduction.network import Abduction
from evtype.effects.abduction.stacks import Builder
from evtype.effects.default.ridge import relevance_ridge
from evtype.effects.design import MANY_LABELS
from evtype.errors import EvtypeError
from evtype.settings import flatten

State = dict[str, Any]
Levels = Float[np.ndarray, "level row"]
ROUNDS_AT_ONCE, MAX_ROUNDS, MAX_INTERACTIONS = 8, 400, 600
# With torch in the process, LightGBM's own threads crash on macOS. So fits run side by side.
ONE_THREAD = {"num_threads": 1, "verbose": -1}
PLAIN = 2  # In place of a side: the factor is the input itself.


@dataclass(frozen=True)
class Task:
    """A regression of y on x at each level of q. A plain regression has one level."""

    x: Float[Tensor, "row input"]
    q: Float[np.ndarray, "row level"]
    y: Float[np.ndarray, " row"]
    weight: Float[np.ndarray, " row"]
    held: Bool[np.ndarray, "split row"]
    groups: Int[np.ndarray, "2 input"]  # Each input's kind, and its block.
    n_plain: int  # The first inputs, which trees see.
    pool: Executor
    is_chance: bool = False  # Then y is 0 or 1, and models are of its log-odds.
    terms: Tensor | None = None  # Those that were put before the inputs.
    allowed: Bool[np.ndarray, "split input"] | None = None

    @property
    def state(self) -> State:
        """What each member of this task needs to predict."""
        found = {"terms": self.terms, "is_chance": torch.ones(1) if self.is_chance else None}
        return {name: each.clone() for name, each in found.items() if each is not None}

    def pooled(self, parts: list[Levels]) -> Levels:
        """For each row, the mean prediction of the splits that held it out."""
        total = np.zeros(self.q.T.shape)
        for own, part in zip(self.held, parts, strict=True):
            total[:, own] += expit(part) if self.is_chance else part
        return total / self.held.sum(0)

    def at_own(self, levels: Levels, rows: Any = slice(None)) -> Float[np.ndarray, " row"]:
        return np.einsum("lr,rl->r", levels, self.q[rows])


class Trees(NamedTuple):
    leaves: int
    rate: float
    doubt: float  # A split needs a χ² above this.
    bins: int = 255


class Member(NamedTuple):
    held_out: Levels
    state: State
    lines: Any = None  # A linear model's coefficients for each split, for trees to start from.


def evaluated(terms: Float[Tensor, "term 2 3"], x: Tensor) -> Float[Tensor, "row term+input"]:
    """A term is the product of two factors, each an input, a cut and a side."""
    factors, which = terms.flatten(0, 1).unique(dim=0, return_inverse=True)
    (at, cut, side), found = factors.T[..., None], x.new_empty(len(x), len(terms) + x.shape[1])
    for some, out in zip(x.split(2048), found.split(2048), strict=True):
        each = some.T[at[:, 0].long()] - cut
        each = torch.where(side == PLAIN, each, (each.sign() + side) / (1 + side.abs()) ** 0.5)
        torch.cat([(each[which[::2]] * each[which[1::2]]).T, some], 1, out=out)
    return found


def predict(state: State, x: Float[Tensor, "row input"], n_plain: int, n_levels: int) -> Levels:
    if "terms" in state:
        x, n_plain = evaluated(state["terms"], x), n_plain + len(state["terms"])
    if "network" in state:
        weights = flatten(state["network"])
        recipe = Recipe(members=len(weights["direct.bias"]))
        network = recipe.network(_builder(n_levels), x.shape[1]).requires_grad_(False)
        network.load_state_dict(weights)
        return _locations(network, x, n_levels).mean(1)
    total = _line(state["line"], x)
    for text in state.get("trees", {}).values():
        booster = tree_library().Booster(model_str=text.numpy().tobytes().decode())
        total += _grown(booster, x[:, :n_plain].numpy(), np.eye(n_levels)) / len(state["trees"])
    total = expit(total) if "is_chance" in state else total
    return (
        total * np.exp(_line(state["log_size"], x).clip(max=20)) if "log_size" in state else total
    )


def _line(line: Float[Tensor, "level 1+input"], x: Tensor) -> Levels:
    return torch.addmm(line[:, :1], line[:, 1:], x.T).double().numpy()


def _member(task: Task, lines: Float[Tensor, "split level 1+input"]) -> Member:
    parts = [_line(line, task.x)[:, own] for line, own in zip(lines, task.held, strict=True)]
    return Member(task.pooled(parts), task.state | {"line": lines.mean(0)}, lines)


def linear(task: Task, doubt: float) -> dict[str, Member]:
    """A constant, a ridge over all inputs, and one that drops those it has `doubt` of."""
    n_levels, width = task.q.shape[1], 1 + task.x.shape[1]
    share = np.average(task.q, 0, task.weight)
    # Each input has a coefficient of its own, and one for each level but the first.
    coding = torch.tensor(np.c_[np.ones(n_levels), (np.eye(n_levels) - share)[:, 1:]]).float()
    place = np.indices([n_levels, width]).reshape(2, -1)
    level, at = place[:, (place[0] == 0) | (place[1] * (n_levels - 1) < MAX_INTERACTIONS)]
    q = torch.tensor(task.q).float() @ coding

    def z(rows: np.ndarray) -> Float[Tensor, "row coefficient"]:
        x = torch.nn.functional.pad(task.x.index_select(0, torch.tensor(rows)), (1, 0), value=1)
        return torch.cat(
            [x[:, : (level == k).sum()] * q[rows, k, None] for k in range(n_levels)], 1
        )

    kind, group = (np.r_[-1, each][at] for each in task.groups)
    groups = [np.where(at, each * n_levels + level, -1) for each in (kind, group)]
    found = torch.zeros(3, len(task.held), n_levels, width)
    # Shrinking the outcomes of many small sites would leave some of their confounding in.
    loosened = np.where((kind == MANY_LABELS) & (level == 0) & (n_levels > 1), 10, 1)
    found[:, :, level, at] = relevance_ridge(z, task, groups, doubt, loosened)
    names = ("constant", "dense", "sparse")
    return {name: _member(task, coding @ each) for name, each in zip(names, found, strict=True)}


def two_part(task: Task, doubt: float) -> Member | None:
    """The chance of any amount, times its size. Rare large amounts barely disturb either."""
    is_some, logs = task.y > 0, np.log(np.where(task.y > 0, task.y, 1))
    chance = linear(replace(task, y=1.0 * is_some, is_chance=True), doubt)["sparse"]
    size = linear(replace(task, y=logs, weight=task.weight * is_some), doubt)["sparse"]
    typical = chance.held_out * np.exp(size.held_out.clip(max=20))
    scale = task.weight @ task.y / (task.weight @ task.at_own(typical))
    if not scale > 0:  # The weights of a dose's knots can be negative.
        return None
    size.state["line"][:, 0] += np.log(scale)
    return Member(scale * typical, chance.state | {"log_size": size.state["line"]})


def tree_library() -> Any:
    """LightGBM, made silent and single-threaded. It keeps those settings for each thread."""
    try:
        import lightgbm  # Slow to import, and saved networks need none of it.
    except OSError as error:
        mend = "Install OpenMP: brew install libomp on macOS, or the package libgomp1 on Linux."
        raise EvtypeError(f"LightGBM cannot start ({str(error)[:80]}). {mend}") from None
    # Growing a tree or reading a saved one takes no settings, and uses those of the call before.
    lightgbm.Dataset(np.eye(2), params=ONE_THREAD).construct()
    return lightgbm


def _with_level(x: np.ndarray, q: np.ndarray) -> Float[np.ndarray, "row input"]:
    return np.c_[x, np.broadcast_to(q[..., 1:], (len(x), q.shape[-1] - 1)).astype(np.float32)]


def _grown(booster: Any, x: np.ndarray, levels: np.ndarray, first: int = 0) -> Levels:
    options = {"start_iteration": first, "raw_score": True, **ONE_THREAD}
    return np.stack([booster.predict(_with_level(x, level), **options) for level in levels])


def start_boosting(task: Task, missed: float, shape: Trees, start: Any = None) -> list[Any]:
    """A booster for each split, which starts from its line. `missed` is the noise's variance."""
    leaves, rate, doubt, bins = shape
    settings = ONE_THREAD | {
        "objective": "binary" if task.is_chance else "l2",
        "num_leaves": leaves,
        "learning_rate": rate,
        "min_gain_to_split": doubt * (1 if task.is_chance else missed),
        "min_data_in_leaf": 10,
        "lambda_l2": 2 if task.is_chance else 10,
        "max_bin": bins,
        "bin_construct_sample_cnt": 10 * bins,
        "force_col_wise": True,
        "feature_pre_filter": False,
    }
    x = _with_level(task.x[:, : task.n_plain].numpy(), task.q)
    whole = tree_library().Dataset(x, task.y, weight=task.weight, params=settings).construct()

    def begin(split: int) -> Any:
        rows = whole.subset(np.flatnonzero(trained := ~task.held[split]).tolist()).construct()
        rows.set_init_score(None if start is None else task.at_own(start[split])[trained])
        return tree_library().Booster(settings, rows)

    return list(task.pool.map(begin, range(len(task.held))))


def trees(task: Task, start: Member, shape: Trees) -> Member:
    """Boost from `start` while the held-out error falls."""
    x, begun = task.x[:, : task.n_plain].numpy(), [_line(line, task.x) for line in start.lines]
    missed = np.mean(task.weight * (task.y - task.at_own(start.held_out)) ** 2)
    boosters = start_boosting(task, missed, shape, begun)
    parts = [each[:, own] for each, own in zip(begun, task.held, strict=True)]
    held_x = [x[own] for own in task.held]

    def grow(booster: Any, so_far: Levels, own: np.ndarray) -> Levels:
        first = booster.current_iteration()
        any(booster.update() for _ in range(ROUNDS_AT_ONCE))  # True when no split is left.
        is_done = booster.current_iteration() == first
        return so_far if is_done else so_far + _grown(booster, own, np.eye(len(so_far)), first)

    best, rounds = start.held_out, 0
    while rounds < MAX_ROUNDS:
        now = task.pooled(parts := list(task.pool.map(grow, boosters, parts, held_x)))
        error = np.mean(task.weight * (task.y - task.at_own(now)) ** 2)
        if error > missed * (1 - 0.5 / len(x) - 1e-4):
            break
        best, missed, rounds = now, error, rounds + ROUNDS_AT_ONCE
    texts = (bytearray(each.model_to_string(rounds), "utf-8") for each in boosters if rounds)
    kept = {str(n): torch.frombuffer(text, dtype=torch.uint8) for n, text in enumerate(texts)}
    return Member(best, start.state | {"trees": kept})


def _builder(n_levels: int) -> Builder:
    n_inputs = None if n_levels == 2 else max(n_levels - 1, 1)
    return partial(Abduction, belief="gaussian", rank=4, n_inputs=n_inputs)


def _queries(q: np.ndarray) -> Float[Tensor, "row query"]:
    return torch.tensor(q[:, 1:] if q.shape[1] > 1 else 0 * q).float()


def _locations(model: Any, x: Tensor, n_levels: int) -> Float[np.ndarray, "level member row"]:
    beliefs = [model.abduct(some[None]) for some in x.split(4096)]
    asked = _queries(np.eye(n_levels))[:, None, None]
    found = [torch.cat([model.answer(belief, q)[0] for belief in beliefs], 1) for q in asked]
    return torch.stack(found).double().numpy()


def network(task: Task, recipe: Recipe) -> Member:
    """A Gaussian abduction network for each split, all trained as one tensor."""
    n_levels, centre = task.q.shape[1], float(task.y.mean())
    rows = Rows(task.x, _queries(task.q), torch.tensor(task.y - centre).float())
    (model,) = fit_networks(_builder(n_levels), [rows], recipe, torch.from_numpy(task.held))
    model.get_parameter("direct.bias")[..., 0] += centre
    held_out = (_locations(model, task.x, n_levels) * task.held).sum(1) / task.held.sum(0)
    return Member(
        held_out, {"network": dict(model.state_dict())} | replace(task, is_chance=False).state
    )
