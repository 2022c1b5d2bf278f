"""AB-HTE, and the baselines on its trunk, as estimators."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.effects.abduction.baselines import Single, TwoHeads
from evtype.effects.abduction.ensemble import Ensemble, in_chunks, rows_of
from evtype.effects.abduction.laws import POWER, family_of, frozen
from evtype.effects.abduction.network import Abduction, BeliefKind, Coupling
from evtype.effects.abduction.stacks import Builder
from evtype.effects.design import Design, Units
from evtype.effects.estimator import EffectEstimator, Fitted, Weights
from evtype.effects.sample import Sample
from evtype.errors import EvtypeError, require_one_of
from evtype.settings import choices

BASELINES: dict[str, Builder] = {
    "cauchy_s": partial(Single, loss="cauchy"),
    "huber_s": partial(Single, loss="huber"),
    "direct": partial(TwoHeads, loss="cauchy"),
    "tarnet": partial(TwoHeads, loss="squared"),
    "cfr_mmd": partial(TwoHeads, loss="squared", balance=1.0),
}
MEAN_BASED = ("gaussian", "tarnet", "cfr_mmd")
WITHOUT_LAW = ("huber_s", "tarnet", "cfr_mmd")


@dataclass(kw_only=True, eq=False, repr=False)
class _TwoArms(EffectEstimator, Ensemble):
    def _kind(self, sample: Sample) -> str:
        raise NotImplementedError

    def _learn(self, samples: Sequence[Sample]) -> list[tuple[Fitted, Weights]]:
        about, tables = [], []
        for sample in samples:
            kind, design = self._kind(sample), Design.of(sample.x)
            units = Units.of(sample.y, robust=kind not in MEAN_BASED)
            notes = ("Many rows share one outcome, so a difference of medians may be zero.",)
            is_misled = sample.is_piled and kind not in MEAN_BASED
            about.append(Fitted(design=design, units=units, kind=kind, notes=notes * is_misled))
            tables.append(rows_of(sample, design, units))
        return list(zip(about, self._fit_networks(about, tables), strict=True))

    def _arm(self, x: Tensor, arm: float) -> tuple[Float[np.ndarray, " row"], ...]:
        network, q = self._network(), x.new_full((len(x), 1), arm)
        location, scale = in_chunks(lambda *i: torch.stack(network(*i), -1), x, q).unbind(-1)
        return self._fitted.units.location(location), self._fitted.units.scale(scale)

    def _effect(self, x: Float[Tensor, "row input"]) -> Float[np.ndarray, " row"]:
        return self._arm(x, 1.0)[0] - self._arm(x, 0.0)[0]

    def _both(self, X: Any, T: Any) -> Float[np.ndarray, "2 row"]:
        x, is_treated = self._inputs(X), self._level(T, 1)
        return np.where(is_treated, self._arm(x, 1.0), self._arm(x, 0.0))

    def location(self, X: Any = None, *, T: Any) -> Float[np.ndarray, " row"]:
        """Each row's predicted outcome under a treatment: a median or a mean, as the effect is.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            T: One treatment for all rows, or one for each row.

        Example:
            untreated = model.location(x, T=0)
        """
        return self._both(X, T)[0]

    def law(self, X: Any = None, *, T: Any) -> Any:
        """Each row's outcome under a treatment, as a scipy distribution.

        It shows how outcomes vary, and not how uncertain the fit is.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            T: One treatment for all rows, or one for each row.

        Example:
            low, high = model.law(x, T=1).interval(0.9)
        """
        if self._fitted.kind in WITHOUT_LAW:
            raise EvtypeError(f"{self._fitted.kind} predicts no distribution; use location.")
        return frozen(family_of(self._fitted.kind), *self._both(X, T))

    def quantile(self, X: Any = None, *, T: Any, p: float) -> Float[np.ndarray, " row"]:
        """A quantile of each row's outcome under a treatment.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            T: One treatment for all rows, or one for each row.
            p: The share of outcomes that lie below the quantile.

        Example:
            lowest_tenth = model.quantile(x, T=0, p=0.1)
        """
        if not 0 < p < 1:
            raise EvtypeError(f"p = {p}; give a share between 0 and 1, such as 0.9.")
        return self.law(X, T=T).ppf(p)

    def _effect_scale(self, X: Any, coupling: str) -> Float[np.ndarray, " row"]:
        require_one_of("coupling for a baseline", coupling, ["independent_tokens"])
        power = POWER[family_of(self._fitted.kind)]
        scales = (self.law(X, T=arm).kwds["scale"] for arm in self._fitted.arms or ())
        return sum(scale**power for scale in scales) ** (1 / power)

    def effect_scale(self, X: Any = None, *, coupling: str | None = None) -> np.ndarray:
        """For each row, the scale of the distribution of a unit's own effect, Y(1) − Y(0).

        Args:
            X: The rows' covariates, with the columns that were fitted.
            coupling: How a unit's two outcomes depend on each other, which must be assumed:
                "shared_noise", "independent_noise" or "independent_tokens".

        Example:
            scales = model.effect_scale(x, coupling="independent_tokens")
        """
        if coupling is None:
            raise EvtypeError(
                "The spread of the effect depends on how a unit's two outcomes are related, which "
                f"no data can show; name a coupling: {', '.join(choices(Coupling))}."
            )
        require_one_of("coupling", coupling, choices(Coupling))
        return self._effect_scale(X, coupling)

    def effect_law(self, X: Any = None, *, coupling: str | None = None) -> Any:
        """For each row, a unit's own effect, Y(1) − Y(0), as a scipy distribution.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            coupling: How a unit's two outcomes depend on each other, which must be assumed:
                "shared_noise", "independent_noise" or "independent_tokens".

        Example:
            low, high = model.effect_law(x, coupling="independent_tokens").interval(0.9)
        """
        scale = self.effect_scale(X, coupling=coupling)
        return frozen(family_of(self._fitted.kind), self.effect(X), scale)

    def benefit_probability(self, X: Any = None, *, coupling: str | None = None) -> np.ndarray:
        """For each row, the chance that a unit's outcome is higher if it is treated.

        Args:
            X: The rows' covariates, with the columns that were fitted.
            coupling: How a unit's two outcomes depend on each other, which must be assumed:
                "shared_noise", "independent_noise" or "independent_tokens".

        Example:
            chances = model.benefit_probability(x, coupling="independent_tokens")
        """
        return self.effect_law(X, coupling=coupling).sf(0)


@dataclass(eq=False, repr=False)
class ABHTE(_TwoArms):
    """Abduction for heterogeneous treatment effects (AB-HTE), for a treatment with two arms.

    A network infers a distribution over each unit's latent variable, called its belief, and the
    outcome is linear in that variable.

    Args:
        belief: "cauchy" and "point" give differences of medians, and "gaussian" of means. "auto" is
            Cauchy, unless many rows share one outcome.
        rank: The number of dimensions of the latent variable.
        members: How many networks are averaged.
        penalties: The strengths to try for the penalty that switches idle inputs off.
        width: The width of each network.
        layers: The number of its gated layers.
        steps: The number of training steps. By default it grows with the number of rows.
        control: The label of the control arm. By default it is told from the labels.
        treated: The label of the treated arm.
        target: Whose effects `ate()` averages: "all", "treated" or "overlap".
        random_state: The seed of every random choice.

    Example:
        model = ABHTE("cauchy").fit(y, t, X=x)
        print(model.effect(x), model.law(x, T=1).interval(0.9))
    """

    belief: str = "auto"
    rank: int = 4

    def _kind(self, sample: Sample) -> str:
        require_one_of("belief", self.belief, ["auto", *choices(BeliefKind)])
        if self.belief != "auto":
            return self.belief
        return "gaussian" if sample.is_piled else "cauchy"

    def _builder(self, fitted: Fitted) -> Builder:
        return partial(Abduction, belief=fitted.kind, rank=self.rank)

    def _effect_scale(self, X: Any, coupling: str) -> Float[np.ndarray, " row"]:
        if coupling == "independent_tokens":
            return super()._effect_scale(X, coupling)
        scale = partial(self._network().effect_scale, coupling=coupling)
        return self._fitted.units.scale(in_chunks(scale, self._inputs(X)))


@dataclass(eq=False, repr=False)
class Baseline(_TwoArms):
    """A network like that of `ABHTE` but without a latent variable, to compare it with.

    Args:
        method: "cauchy_s" and "huber_s" take the treatment as an input. "direct", "tarnet" and
            "cfr_mmd" have an output for each arm.
        members: How many networks are averaged.
        penalties: The strengths to try for the penalty that switches idle inputs off.
        width: The width of each network.
        layers: The number of its gated layers.
        steps: The number of training steps. By default it grows with the number of rows.
        control: The label of the control arm. By default it is told from the labels.
        treated: The label of the treated arm.
        target: Whose effects `ate()` averages: "all", "treated" or "overlap".
        random_state: The seed of every random choice.

    Example:
        effects = Baseline("tarnet").fit(y, t, X=x).effect(x)
    """

    method: str = "tarnet"

    def _kind(self, sample: Sample) -> str:
        require_one_of("baseline", self.method, BASELINES)
        return self.method

    def _builder(self, fitted: Fitted) -> Builder:
        return BASELINES[fitted.kind]
