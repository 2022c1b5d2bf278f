"""The partial-graph model as an estimator. Fitting only stores the table: it learns in context."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from safetensors.torch import load_file
from torch import Tensor

from evtype.effects.design import Design, Units
from evtype.effects.estimator import EffectEstimator, Fitted, Weights
from evtype.effects.partial_graph.ancestry import CAUSE, NO, OUTCOME, UNKNOWN, YES
from evtype.effects.partial_graph.bars import BarLaw, joined
from evtype.effects.partial_graph.check import held_out_errors, is_clearly_worse
from evtype.effects.partial_graph.knowledge import knowledge_text, read_knowledge
from evtype.effects.partial_graph.network import GraphConfig
from evtype.effects.partial_graph.run import GraphRunConfig
from evtype.effects.partial_graph.stacked import new_network
from evtype.effects.partial_graph.tasks import Tasks
from evtype.effects.sample import Sample
from evtype.effects.tables.names import shown
from evtype.errors import EvtypeError
from evtype.results import amount
from evtype.runs.checkpoint import require_shapes
from evtype.runs.folder import MANIFEST
from evtype.runs.shipped import MODEL, WEIGHTS, RunLike, find_finished
from evtype.settings import Settings
from evtype.training.kinds import model_kind
from evtype.training.layers import use_fast_products
from evtype.training.machine import keep_freed_memory

# More cells at once would leave the cache, and fewer would read the context again too often.
CELLS_AT_ONCE = 40_000
QUERIES_AT_ONCE = ROWS_AVERAGED = 2048
ROWS_CHECKED = 6000
INSTEAD = "Use the default method: --method auto, or Stack in Python."


class _Kept(Settings):
    """What is kept of the run, and the treatment's centre and spread."""

    shape: GraphConfig
    dose: tuple[float, float]


def _subsets(
    rows: Float[np.ndarray, "row column"], is_binary: bool, length: int, most: int, seed: int
) -> Int[np.ndarray, "subset row"]:
    # Sorted first, so that the subsets do not depend on the order of the table's rows.
    order = np.random.default_rng(seed).permutation(np.lexsort(rows.T.round(4)))
    # Each arm is spread evenly, so that no subset misses a rare one.
    by_arm = pd.Series(range(len(rows))).groupby(rows[order, CAUSE] * is_binary)
    order = order[np.argsort(by_arm.rank(pct=True).to_numpy(), kind="stable")]
    n_subsets = min(most, -(-len(rows) // length))
    starts = np.arange(n_subsets)[:, None] * len(rows) // n_subsets
    return order[(starts + np.arange(min(length, len(rows)))) % len(rows)]


@torch.inference_mode()
def _read(
    shape: GraphConfig, tensors: Weights, centre: float, spread: float, masked: bool = False
) -> Callable[[np.ndarray], Iterator[BarLaw]]:
    keep_freed_memory()
    network = new_network(shape)
    network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    use_fast_products(network)
    contexts, knowledge = (tensors[name].numpy() for name in ("/context", "/knowledge"))
    task = partial(Tasks, masked=np.array([masked]), knowledge=knowledge[None])
    readings = [network.read(task(context=own[None], queries=own[None, :0])) for own in contexts]

    @torch.inference_mode()
    def ask(queries: np.ndarray) -> Iterator[BarLaw]:
        size = CELLS_AT_ONCE // queries.shape[1] if shape.reads == "cells" else QUERIES_AT_ONCE
        for some in np.split(queries, range(size, len(queries), size)):
            each = joined([answer(some[None]) for answer in readings])
            yield BarLaw(each.mixed().only(), centre, spread)

    return ask


@dataclass(eq=False, repr=False)
class PartialGraph(EffectEstimator):
    """The outcome's distribution under an intervention, given part of the causal graph.

    A pretrained network reads the table as its context. The treatment has two arms or is a dose.

    Args:
        knowledge: Statements such as "age -> dose": a text, a list, or the `Path` of a file.
        run: The trained network: the shipped run, or the folder of your own.
        subsets: It reads at most this many times the rows of its longest training table.
        check: False skips the comparison with linear models and trees on held-out rows.
        control: The label of the control arm. By default it is told from the labels.
        treated: The label of the treated arm.
        target: Whose effects `ate()` averages: "all", "treated" or "overlap".
        random_state: The seed of every random choice.

    Example:
        model = PartialGraph("no confounding").fit(y, t, X=x)
        print(model.effect(x), model.law(T=[0, 1]).mean())
    """

    knowledge: str | Sequence[str] | Path = ""
    run: RunLike = "partial_graph"
    subsets: int = 8
    check: bool = True
    takes_doses: ClassVar[bool] = True

    def _prepared(self, sample: Sample) -> Sample:
        """Holding a consequence fixed would hide the part of the effect that passes through it."""
        outcome, treatment = sample.names
        matrix = read_knowledge(knowledge_text(self.knowledge), [treatment, outcome, *sample.x])
        is_later = (matrix[[CAUSE, OUTCOME], 2:] == YES).any(0)
        later = sample.x.columns[is_later]
        why = "is known to be downstream of the treatment or the outcome"
        notes = [f"Column {name!r} {why}, and is left out." for name in later]
        if is_ruled_out := matrix[CAUSE, OUTCOME] == NO:
            notes += ["The knowledge rules out any effect, so any that is shown is model error."]
        kept = np.r_[True, True, ~is_later]
        return replace(
            sample,
            x=sample.x.loc[:, ~is_later],
            notes=(*sample.notes, *notes),
            knowledge=matrix[np.ix_(kept, kept)],
            is_adjustable=not is_ruled_out,
        )

    def _learn(self, samples: Sequence[Sample]) -> list[tuple[Fitted, Weights]]:
        if self.subsets not in range(1, 10_001):
            raise EvtypeError(f"subsets = {self.subsets!r}; give a whole number from 1 to 10,000.")
        if not isinstance(self.run, str | os.PathLike):
            raise EvtypeError(f"run = {self.run!r:.40}; give a run's folder or its name.")
        path, manifest = find_finished(self.run)
        is_graph = model_kind(manifest.settings.get("model")) == "partial_graph"
        trained = GraphRunConfig.parse(manifest.settings, path / MANIFEST) if is_graph else None
        if trained is None or trained.tasks.relation != "ancestry":
            raise EvtypeError(
                f"{path} is not a partial-graph model with tasks.relation = ancestry; give one "
                "that `evtype train --preset partial_graph_stacked` made."
            )
        require_shapes(path, trained.new_model())
        weights = load_file(path / MODEL / WEIGHTS)
        return [self._store(sample, trained, weights) for sample in samples]

    def _store(
        self, sample: Sample, run: GraphRunConfig, weights: Weights
    ) -> tuple[Fitted, Weights]:
        design, units = Design.of(sample.x, ramps=0), Units.of(sample.y, robust=False)
        if design.n_inputs > (room := run.prior.nodes[1] - 2):
            raise EvtypeError(
                f"The table is too wide: its covariates make {design.n_inputs} columns, counting "
                f"one for each label, and this run reads at most {room}. Choose fewer, or another "
                "method."
            )
        dose = (sample.t.mean(), sample.t.std())
        t = torch.from_numpy((sample.t - dose[0]) / dose[1]).float()
        rows = torch.column_stack([t, units.target(sample.y), design(sample.x)])
        picks = self._picks(rows.numpy(), sample, run)

        source = [2 + sample.x.columns.get_loc(c.name) for c in design.columns for _ in c.centre]
        source = [CAUSE, OUTCOME, *source]
        assert sample.knowledge is not None
        knowledge = sample.knowledge[np.ix_(source, source)]
        # Nothing was said of how the indicators of one column bear on each other.
        knowledge[np.equal.outer(source, source) & ~np.eye(len(source), dtype=bool)] = UNKNOWN
        notes = [self._checked(rows.numpy(), sample, run, weights)] if self.check else []
        if picks.size < len(rows):
            notes.append(f"The model read {picks.size:,} of the rows, which were drawn at random.")
        if len(np.unique(sample.y)) == 2:
            notes.append("The model was not trained on binary outcomes.")
        if np.ptp(sample.weight):
            notes.append("The model counts every row alike. Only the average uses the weights.")
        fitted = Fitted(
            design=design,
            units=units,
            notes=tuple(notes),
            average_kind="doubly robust, from the default method and not from this model",
            more=_Kept(shape=run.model, dose=dose).model_dump(),
        )
        return fitted, weights | {"/context": rows[picks], "/knowledge": torch.tensor(knowledge)}

    def _picks(self, rows: np.ndarray, sample: Sample, run: GraphRunConfig) -> np.ndarray:
        # Hints can take in at once the rows that a network of cells reads as subsets.
        length, is_whole = run.tasks.rows[1], run.model.reads == "hints"
        sizes = (length * self.subsets, 1) if is_whole else (length, self.subsets)
        return _subsets(rows, bool(sample.arms), *sizes, self.random_state)

    def _checked(
        self, rows: np.ndarray, sample: Sample, run: GraphRunConfig, weights: Weights
    ) -> str:
        """A note, or a refusal. Held-out rows are passive, so the model is told that nothing is
        confounded: then setting the treatment is the same as seeing it."""
        names = [f"c{n}" for n in range(rows.shape[1])]
        passive = torch.tensor(read_knowledge("no confounding", names))

        def predict(context: np.ndarray, queries: np.ndarray) -> np.ndarray:
            read = torch.tensor(context[self._picks(context, sample, run)])
            ask = _read(run.model, weights | {"/context": read, "/knowledge": passive}, 0, 1)
            return _joined(ask(queries)).mean()

        (some,) = _subsets(rows, bool(sample.arms), ROWS_CHECKED, 1, self.random_state)
        errors = held_out_errors(rows[some], sample.kept_apart[some], predict, self.random_state)
        # A rare arm would hardly show in the total, though every effect rests on it.
        groups = {"": some >= 0} | {
            f" with {sample.names[1]} = {shown(arm)}": sample.t[some] == n
            for n, arm in enumerate(sample.arms or ())
        }
        worse = [name for name, among in groups.items() if is_clearly_worse(errors, among)]
        where = worse[0] if worse else ""
        sizes = errors[:, groups[where]].mean(1) ** 0.5 * sample.y.std()
        own, plain = (amount(size).lstrip("+") for size in sizes)
        found = (
            f"On held-out rows{where}, the model's root-mean-square error for {sample.names[0]} is "
            f"{own}, and that of linear models and boosted trees is {plain}."
        )
        if worse:
            found = f"The partial-graph model predicts this table poorly. {found} {INSTEAD}"
        # Runs that read cells were released without the check, and must go on answering.
        if worse and run.model.reads == "hints":
            raise EvtypeError(found)
        return found

    @property
    def _kept(self) -> _Kept:
        return _Kept.parse(self._fitted.more)

    def _queries(self, x: Tensor | None, t: Any) -> Float[np.ndarray, "query column"]:
        (centre, spread), n_columns = self._kept.dose, self.tensors_["/context"].shape[2]
        covariates = np.zeros((1, n_columns - 2)) if x is None else x.numpy()
        t, rows = np.broadcast_arrays(np.atleast_1d(t), np.arange(len(covariates)))
        return np.column_stack([(t - centre) / spread, 0 * t, covariates[rows]]).astype(np.float32)

    def _reader(self, masked: bool = False) -> Callable[[np.ndarray], Iterator[BarLaw]]:
        """Reads the table once. If `masked`, the covariates take their own course."""
        units = self._fitted.units
        return _read(self._kept.shape, self.tensors_, units.centre, units.spread, masked)

    def _overall(self, t: Any) -> BarLaw:
        """Over the whole population. Covariates that the treatment cannot move keep their
        distribution, so the law is averaged over them."""
        covariates = self.tensors_["/context"][..., OUTCOME + 1 :].flatten(0, 1)
        may_move = self.tensors_["/knowledge"][CAUSE, OUTCOME + 1 :] != NO
        if not covariates.numel() or may_move.any():
            return _joined(self._reader(masked=True)(self._queries(None, t)))
        some, ask = covariates[:: -(-len(covariates) // ROWS_AVERAGED)], self._reader()
        laws = (_joined(ask(self._queries(some, each))) for each in np.atleast_1d(t))
        return _joined(replace(law, bars=law.bars.mixed()) for law in laws)

    def _means(self, X: Any, levels: Sequence[Any]) -> list[Float[np.ndarray, " row"]]:
        """At each level of the treatment, from one reading of the table."""
        x = None if X is None else self._inputs(X)
        each = [self._queries(x, t) if X is not None else np.atleast_1d(t) for t in levels]
        distinct, row = np.unique(np.concatenate(each), axis=0, return_inverse=True)
        laws = [self._overall(distinct)] if X is None else self._reader()(distinct)
        return np.split(np.concatenate([law.mean() for law in laws])[row.ravel()], [len(each[0])])

    def law(self, X: Any = None, *, T: Any) -> BarLaw:
        """The outcome's distribution when the treatment is set to T.

        Args:
            X: Covariates, for a distribution for each row. Leave them out for the population's.
            T: The treatment. Give several for one distribution each, or with X one for each row.

        Returns:
            An object with scipy's `mean`, `std`, `pdf`, `logpdf`, `cdf`, `ppf` and `interval`.

        Example:
            low, high = PartialGraph().fit(y, t, X=x).law(x, T=1).interval(0.9)
        """
        t = self._level(T, 1)
        if X is None:
            return self._overall(t)
        return _joined(self._reader()(self._queries(self._inputs(X), t)))

    def masked_law(self, *, T: Any) -> BarLaw:
        """As `law` without X, but the network itself must average over the covariates.

        This is for studying the network, and can understate a strongly confounded effect.

        Args:
            T: One treatment, or several for one distribution each.

        Example:
            means = PartialGraph().fit(y, t, X=x).masked_law(T=[0, 1]).mean()
        """
        return _joined(self._reader(masked=True)(self._queries(None, self._level(T, 1))))

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Float[np.ndarray, " row"]:
        """For each row, the change in the mean outcome when the treatment goes from T0 to T1.

        For a dose without either, the effect is per unit, over its mean ± 1 standard deviation.

        Args:
            X: The rows' covariates. Leave them out for the effect in the whole population.
            T0: The treatment to compare with, by default the control.
            T1: The treatment whose effect is wanted, by default the treated arm.

        Example:
            effects = model.effect(x, T0=0, T1=1)
        """
        levels, (centre, spread) = (self._level(T0, 0), self._level(T1, 1)), self._kept.dose
        is_per_unit = self._fitted.arms is None and T0 is None and T1 is None
        before, after = self._means(
            X, (centre - spread, centre + spread) if is_per_unit else levels
        )
        return (after - before) / (2 * spread if is_per_unit else 1)


def _joined(parts: Iterable[BarLaw]) -> BarLaw:
    laws = list(parts)
    return replace(laws[0], bars=joined([law.bars for law in laws]))
