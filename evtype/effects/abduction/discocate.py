"""DiscoCATE, as we read an unfinished draft: its authors give neither formulas nor results.

A row's effect is the mean doubly robust score of donors, weighted by how alike their beliefs are.
Each half of the rows donates to an encoder that was trained on the other half.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.effects.abduction.ensemble import Ensemble, rows_of
from evtype.effects.abduction.laws import divergence, family_of
from evtype.effects.abduction.network import Abduction
from evtype.effects.abduction.stacks import Builder
from evtype.effects.default.crossfit import doubly_robust
from evtype.effects.default.stacking import folds
from evtype.effects.design import Design, Units
from evtype.effects.estimator import EffectEstimator, Fitted, Weights
from evtype.effects.sample import Sample
from evtype.errors import require_one_of

MAX_DONORS = 4000  # For each half: the cost is rows times donors.
ROWS_COMPARED = 128
# Bandwidths to try, as shares of the median divergence between two donors.
BANDWIDTHS = torch.logspace(-3, 1.5, 10)


@dataclass(eq=False, repr=False)
class DiscoCATE(EffectEstimator, Ensemble):
    """Each row's conditional average treatment effect (CATE), as a difference of means.

    It averages the doubly robust scores of rows whose latent variables are inferred to be alike.

    Args:
        belief: The latent variable's distribution: "cauchy" or "gaussian".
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
        effects = DiscoCATE().fit(y, t, X=x).effect(x)
    """

    belief: str = "cauchy"
    rank: int = 4

    def _builder(self, fitted: Fitted) -> Builder:
        return partial(Abduction, belief=fitted.kind, rank=self.rank)

    def _prepared(self, sample: Sample) -> Sample:
        require_one_of("belief", self.belief, ["cauchy", "gaussian"])
        return replace(sample, scores=doubly_robust(sample, self.recipe.random_state))

    def _learn(self, samples: Sequence[Sample]) -> list[tuple[Fitted, Weights]]:
        return [self._learn_one(s, s.scores.of_rows(*s.contrasts)[0]) for s in samples]

    def _learn_one(self, sample: Sample, score: np.ndarray) -> tuple[Fitted, Weights]:
        design, units = Design.of(sample.x), Units.of(sample.y, robust=self.belief == "cauchy")
        fitted = Fitted(design=design, units=units, kind=self.belief)
        rows, half = rows_of(sample, design, units), folds(sample.t, 2, self.random_state)
        halves = [rows.at(half != k) for k in (0, 1)]
        tensors: Weights = {}
        for k, weights in enumerate(self._fit_networks([fitted] * 2, halves)):
            rng = np.random.default_rng(self.random_state)
            donors = rng.permutation(np.flatnonzero(half == k))[:MAX_DONORS]
            own = {**weights, "score": torch.from_numpy(score[donors])}
            own["donors"] = self._beliefs(fitted, own, rows.at(donors).x)
            own["bandwidth"] = self._bandwidth(fitted, own)
            tensors |= {f"{k}/{name}": tensor for name, tensor in own.items()}
        return fitted, tensors

    def _beliefs(self, fitted: Fitted, own: Weights, x: Tensor) -> Tensor:
        """Shaped "row 2 coordinate": the locations and scales of all members side by side."""
        belief = self._network(fitted, own).abduct(x[None])
        return torch.stack(belief).permute(3, 0, 1, 2).flatten(2)

    @staticmethod
    def _apart(fitted: Fitted, rows: Tensor, donors: Tensor) -> Float[Tensor, "row donor"]:
        family, chunks = family_of(fitted.kind), rows[:, None].split(ROWS_COMPARED)
        parts = (divergence(family, *some.unbind(2), *donors.unbind(1)).sum(-1) for some in chunks)
        return torch.cat(list(parts))

    def _bandwidth(self, fitted: Fitted, own: Weights) -> Tensor:
        """The one that best predicts each donor's score from the other donors."""
        apart = self._apart(fitted, own["donors"], own["donors"])
        tried = BANDWIDTHS * apart.median().clamp(min=1e-6)
        apart.fill_diagonal_(torch.inf)
        score = own["score"].float()
        errors = [((-apart / h).softmax(1) @ score - score).square().mean() for h in tried]
        return tried[torch.stack(errors).argmin()]

    def _effect(self, x: Float[Tensor, "row input"]) -> Float[np.ndarray, " row"]:
        halves = []
        for k in "01":
            own = {name[2:]: tensor for name, tensor in self.tensors_.items() if name[0] == k}
            chunks = self._beliefs(self._fitted, own, x).split(ROWS_COMPARED)
            apart = (self._apart(self._fitted, rows, own["donors"]) for rows in chunks)
            weights = ((-each / own["bandwidth"]).softmax(1).double() for each in apart)
            halves.append(torch.cat([each @ own["score"] for each in weights]))
        return torch.stack(halves).mean(0).numpy()
