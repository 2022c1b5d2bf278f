"""DiscoSCM: abduct a unit from its factual row once, then query it anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor

from evtype.effects.abduction.baselines import Mixture, Plain, Varying
from evtype.effects.abduction.ensemble import Ensemble
from evtype.effects.abduction.fitting import Rows
from evtype.effects.abduction.laws import CauchyMixture, frozen
from evtype.effects.abduction.network import Abduction, Belief, BeliefKind
from evtype.effects.abduction.stacks import Builder
from evtype.effects.design import Design, Units
from evtype.effects.estimator import Fitted
from evtype.effects.sample import MIN_WHOLE, as_column, as_table, require_aligned
from evtype.effects.tables.names import as_numbers
from evtype.errors import EvtypeError, require_one_of
from evtype.settings import choices

COMPARATORS = ("direct_gaussian", "direct_cauchy", "varying", "mixture")
MODELS = (*choices(BeliefKind), *COMPARATORS)


@dataclass(eq=False, repr=False)
class DiscoSCM(Ensemble):
    """A structural causal model (SCM) that asks what a unit's outcome would be at other covariates.

    Training sees each unit only at its observed row, so the data cannot confirm those answers.

    Args:
        model: The latent variable's distribution: "cauchy", "gaussian" or "point". Or a model
            without one: "direct_gaussian", "direct_cauchy", "varying" or "mixture".
        rank: The number of dimensions of the latent variable.
        members: How many networks are averaged.
        penalties: The strengths to try for the penalty that switches idle inputs off.
        width: The width of each network.
        layers: The number of its gated layers.
        steps: The number of training steps. By default it grows with the number of rows.
        random_state: The seed of every random choice.

    Example:
        curves = DiscoSCM().fit(y, X=x).abduct(x).curve("age", [30, 40, 50])
    """

    model: str = "cauchy"
    rank: int = 4

    def _builder(self, fitted: Fitted) -> Builder:
        n_query = fitted.design.n_inputs
        if fitted.kind.startswith("direct_"):
            return partial(Plain, loss=fitted.kind.removeprefix("direct_"))
        if fitted.kind in COMPARATORS:
            return Mixture if fitted.kind == "mixture" else partial(Varying, n_query=n_query)
        return partial(Abduction, belief=fitted.kind, rank=self.rank, n_inputs=n_query)

    def _try_out(self, row: pd.DataFrame) -> None:
        self.abduct(row)

    def fit(self, Y: Any, *, X: Any) -> Self:
        """Learn the outcome's distribution, and return the estimator.

        Args:
            Y: The outcome. Rows without one are left out.
            X: The covariates.

        Example:
            model = DiscoSCM().fit(y, X=x)
        """
        return self._become(self.fit_each([(Y, X)])[0])

    def fit_each(self, tables: Sequence[tuple[Any, Any]]) -> list[Self]:
        """A fitted copy for each of several tables. They train together, which is faster.

        Args:
            tables: A (Y, X) for each table.

        Example:
            first, second = DiscoSCM().fit_each([(y, x), (other_y, x)])
        """
        require_one_of("model", self.model, MODELS)
        copies, rows = [replace(self) for _ in tables], []
        for copy, (Y, X) in zip(copies, tables, strict=True):
            y, _ = as_numbers(as_column(Y, "Y"), "outcome")
            require_aligned(Y, X)
            x, y = as_table(X, "X")[~np.isnan(y)], y[~np.isnan(y)]
            if len(y) < MIN_WHOLE:
                raise EvtypeError(f"Only {len(y)} rows have an outcome; give {MIN_WHOLE} or more.")
            design, units = Design.of(x, ramps=0), Units.of(y, robust=True)
            copy.fitted_ = Fitted(design=design, units=units, covariates=tuple(x), kind=self.model)
            rows.append(Rows(design(x), design(x, clip=np.inf), units.target(y)))
        weights = self._fit_networks([copy.fitted_ for copy in copies], rows)
        for copy, own in zip(copies, weights, strict=True):
            copy.tensors_ = own
        return copies

    def abduct(self, X: Any) -> Abducted:
        """Infer each unit's latent variable from its observed covariates.

        Args:
            X: The rows' covariates, with the columns that were fitted.

        Returns:
            The units. Their `law(Q)` and `curve(column, values)` answer at other covariates.

        Example:
            medians = DiscoSCM().fit(y, X=x).abduct(x).law(x.assign(age=40)).median()
        """
        factual, network = self._table(X), self._network()
        x = self._fitted.design(factual)[None]
        belief = network.abduct(x) if isinstance(network, Abduction) else None
        return Abducted(self._fitted, network, factual, x, belief)


@dataclass(frozen=True)
class Abducted:
    """Units whose belief stays fixed while their query changes."""

    fitted: Fitted
    network: Any
    factual: pd.DataFrame
    evidence: Float[Tensor, "1 row input"]
    belief: Belief | None

    def law(self, Q: Any = None) -> Any:
        """Each unit's outcome, as a scipy distribution.

        Args:
            Q: The covariates to ask about, with a row for each unit. By default, the observed ones.

        Example:
            medians = units.law(x.assign(age=40)).median()
        """
        asked = self.factual if Q is None else self.fitted.table(Q)
        require_aligned(asked, self.factual)
        return self._law(self.fitted.design(asked, clip=np.inf)[None])

    def _law(self, q: Float[Tensor, "1 row query"]) -> Any:
        network, units = self.network, self.fitted.units
        if isinstance(network, Mixture):
            log_weight, m, s = (part.flatten(0, 1)[None] for part in network.experts(q))
            experts = frozen("cauchy", units.location(m), units.scale(s))
            return CauchyMixture(log_weight[0].double().softmax(0).numpy(), experts)
        if self.belief is not None:
            m, s = network.answer(self.belief, q)
        else:
            m, s = network(self.evidence if isinstance(network, Varying) else q, q)
        return frozen(network.family, units.location(m), units.scale(s))

    def curve(self, column: str, values: Sequence[float]) -> Float[np.ndarray, "row value"]:
        """Each unit's median outcome as one covariate takes each of some values.

        Args:
            column: The covariate's name. The columns of an array are X0, X1 and so on.
            values: The values to try.

        Example:
            curves = units.curve("age", [30, 40, 50])
        """
        require_one_of("column", column, self.fitted.covariates)
        return np.stack([self.law(self.factual.assign(**{column: v})).median() for v in values], 1)
