"""DiscoCATE, as we read an unfinished draft: its authors give neither formulas nor results.

A row's effect is the mean doubly robust score of donors, weighted by how alike their beliefs are.
Each half of the rows donates to an encoder that was trained on the other half.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.effects.abduction.ensemble import Ensemble
from evtype.effects.abduction.fitting import Rows
from evtype.effects.abduction.laws import divergence
from evtype.effects.abduction.network import Abduction, family_of
from evtype.effects.abduction.stacks import StackedNetwork, Trunk
from evtype.effects.average import doubly_robust, folds
from evtype.effects.design import Design, Units
from evtype.effects.estimator import EffectEstimator, Fitted
from evtype.effects.sample import Sample
from evtype.errors import require_one_of

MAX_DONORS = 4000  # For each half: the cost is rows times donors.
ROWS_AT_ONCE = 128
# Bandwidths to try, as shares of the median divergence between two donors.
BANDWIDTHS = torch.logspace(-3, 1.5, 10)


@dataclass(eq=False, repr=False)
class DiscoCATE(EffectEstimator, Ensemble):
    """The effect is a contrast of means."""

    belief: str = "cauchy"
    rank: int = 4

    def _builder(self, fitted: Fitted) -> Callable[[Trunk], StackedNetwork]:
        rank = self._checked_rank(self.rank)
        return partial(Abduction, belief=fitted.kind, rank=rank, n_query=1, noise_by_query=True)

    def _prepared(self, sample: Sample) -> Sample:
        require_one_of("belief", self.belief, ["cauchy", "gaussian"])
        return replace(sample, scores=doubly_robust([sample], self.recipe.random_state)[0])

    def _learn(self, samples: Sequence[Sample]) -> list[tuple[Fitted, dict[str, Tensor]]]:
        return [self._learn_one(sample, sample.scores.score) for sample in samples]

    def _learn_one(self, sample: Sample, score: np.ndarray) -> tuple[Fitted, dict[str, Tensor]]:
        design, units = Design.of(sample.x), Units.of(sample.y, robust=self.belief == "cauchy")
        fitted = Fitted(design=design, units=units, kind=self.belief)
        x, t, y = (
            design(sample.x),
            torch.from_numpy(sample.t).float()[:, None],
            units.target(sample.y),
        )
        half = folds(sample.t, 2, self.random_state)
        halves = [Rows(x[half != k], t[half != k], y[half != k]) for k in (0, 1)]
        tensors: dict[str, Tensor] = {}
        for k, weights in enumerate(self._fit_networks([fitted] * 2, halves)):
            rng = np.random.default_rng(self.random_state)
            donors = rng.permutation(np.flatnonzero(half == k))[:MAX_DONORS]
            own = {**weights, "score": torch.from_numpy(score[donors])}
            own["donors"] = self._beliefs(fitted, own, x[donors])
            own["bandwidth"] = self._bandwidth(fitted, own)
            tensors |= {f"{k}/{name}": tensor for name, tensor in own.items()}
        return fitted, tensors

    def _beliefs(self, fitted: Fitted, own: dict[str, Tensor], x: Tensor) -> Tensor:
        """Shaped "row 2 coordinate": the locations and scales of all members side by side."""
        belief = self._network(fitted, own).abduct(x[None])
        return torch.stack(belief).permute(3, 0, 1, 2).flatten(2)

    @staticmethod
    def _apart(fitted: Fitted, rows: Tensor, donors: Tensor) -> Float[Tensor, "row donor"]:
        family = family_of(fitted.kind)
        parts = (
            divergence(family, *some[:, None].unbind(2), *donors.unbind(1)).sum(-1)
            for some in rows.split(ROWS_AT_ONCE)
        )
        return torch.cat(list(parts))

    def _bandwidth(self, fitted: Fitted, own: dict[str, Tensor]) -> Tensor:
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
            apart = (
                self._apart(self._fitted, rows, own["donors"])
                for rows in self._beliefs(self._fitted, own, x).split(ROWS_AT_ONCE)
            )
            weights = ((-each / own["bandwidth"]).softmax(1).double() for each in apart)
            halves.append(torch.cat([each @ own["score"] for each in weights]))
        return torch.stack(halves).mean(0).numpy()
