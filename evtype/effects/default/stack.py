"""The default estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from evtype.effects.default import fusion
from evtype.effects.default.crossfit import Model, Workers, cross_fit, learn_effects
from evtype.effects.default.members import Levels
from evtype.effects.default.stacking import side_by_side
from evtype.effects.design import Design
from evtype.effects.estimator import EffectEstimator, Fitted
from evtype.effects.sample import Sample
from evtype.errors import EvtypeError
from evtype.progress import Progress
from evtype.settings import flatten, nest


@dataclass(kw_only=True, eq=False, repr=False)
class Stack(EffectEstimator):
    """The default estimator: a cross-fitted blend of linear models, boosted trees and a network.

    Its effects are differences of means. The treatment may have two arms or more, or be a dose.

    Args:
        control: The label of the control arm. By default it is told from the labels.
        treated: The label of the treated arm.
        target: Whose effects `ate()` averages: "all", "treated" or "overlap".
        repeats: How often the rows are split into folds. More make the seed matter less.
        random_state: The seed of every random choice.

    Example:
        model = Stack(target="treated").fit(y, t, X=x, groups=school)
        print(model.ate(), model.ate_interval(), model.effect(x))
    """

    repeats: int | None = None
    is_general: ClassVar[bool] = True

    def _fit(
        self, samples: Sequence[Sample], inference: str | None, progress: Progress
    ) -> list[Self]:
        if self.repeats not in (None, *range(1, 21)):
            raise EvtypeError(f"repeats = {self.repeats!r}; give a whole number from 1 to 20.")
        with side_by_side() as pool:
            workers = Workers(pool, self.random_state, self.repeats, progress)
            return [self._fit_one(sample, workers) for sample in samples]

    def _fit_one(self, sample: Sample, workers: Workers) -> Self:
        own, models, state, found = sample, {}, {}, {}
        if is_fused := sample.is_experiment is not None:
            records = cross_fit(sample[~sample.is_experiment], workers)
            models["records"], state["records"] = learn_effects(records)
            said = workers.in_chunks(partial(models["records"].raw, state["records"]), sample.x)
            table = fusion.with_records(sample.x, said)
            own = replace(sample, x=table)[sample.is_experiment]
        fit = cross_fit(own, workers, fusion.trusting if is_fused else None)
        modifiers = None if sample.modifiers is None else fit.setup.design.only(sample.modifiers)
        model, state["model"] = learn_effects(fit, modifiers)
        raw = workers.in_chunks(partial(model.raw, state["model"]), table if is_fused else sample.x)
        means, counted = np.array(fit.scores.means().values), own.weight * fit.scores.tilt[0]
        if is_fused:
            joining = fusion.chance_of_trial(sample, workers)
            found = fusion.sources(sample, joining, fit.scores, records, workers)
            means[1] += found["both"].from_records
        models["model"] = model.centred(raw[:, sample.scored], counted, means)
        design = Design.of(sample.x, 0) if is_fused else fit.setup.design
        more = {name: each.model_dump(mode="json") for name, each in models.items()}
        fitted = Fitted(
            design=design, units=model.units, average=found.get("both"), sources=found, more=more
        )
        if is_fused:
            fitted = fitted.replace(warnings=fusion.overlap_warnings(sample, joining))
        copy = self._keeping(sample, fitted, flatten(state), fit.scores)
        copy.outcomes_ = models["model"].bounded(raw)
        workers.progress("fitting", 3, 3)
        return copy

    def outcomes(self, X: Any = None) -> Levels:
        """The mean outcome under each arm (the first axis, control first) for each row.

        For a dose, the first axis has the knots of its spline.

        Args:
            X: The rows' covariates, with the columns that were fitted.

        Example:
            if_control, if_treated = model.outcomes(x)
        """
        models = {name: Model.parse(model) for name, model in self._fitted.more.items()}
        state = nest(self.tensors_)

        def read(some: pd.DataFrame) -> Levels:
            if "records" in models:
                some = fusion.with_records(some, models["records"].raw(state["records"], some))
            return models["model"].bounded(models["model"].raw(state.get("model", {}), some))

        with side_by_side() as pool:
            return Workers(pool, self.random_state).in_chunks(read, self._table(X))

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Float[np.ndarray, " row"]:
        """For each row, the change in the mean outcome when the treatment goes from T0 to T1.

        Each may be one value, or one for each row. For a dose without either, the effect is per
        unit of dose, between its quartiles.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            T0: The treatment to compare with, by default the control.
            T1: The treatment whose effect is wanted. It is required if there are several arms.

        Example:
            effects = model.effect(x, T0=0, T1=1)
        """
        return (self.outcomes(X).T * self._contrast(T0, T1)).sum(1)

    def location(self, X: Any = None, *, T: Any) -> Float[np.ndarray, " row"]:
        """Each row's mean outcome under a treatment.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            T: One treatment for all rows, or one for each row.

        Example:
            untreated = model.location(x, T=0)
        """
        if self._fitted.more["model"]["is_partial"]:
            raise EvtypeError("The outcome depends on W too; fit with all covariates in X.")
        return (self.outcomes(X).T * self._fitted.memberships(self._level(T, 1))).sum(1)

    def const_marginal_effect(self, X: Any = None) -> Float[np.ndarray, "row arm"]:
        """Each row's effect of each arm against the control, as EconML's `RScorer` needs them.

        Args:
            X: The rows' covariates, with the columns that were fitted.

        Example:
            n_rows, n_treated_arms = model.const_marginal_effect(x).shape
        """
        if self._fitted.arms is None:
            return super().const_marginal_effect(X)
        outcomes = self.outcomes(X)
        return (outcomes[1:] - outcomes[0]).T
