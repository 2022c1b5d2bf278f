"""The parameters of an estimator that is an ensemble of small networks, and their storage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.effects.abduction.fitting import Recipe, Rows, fit_networks, in_groups
from evtype.effects.abduction.stacks import Builder
from evtype.effects.design import Design, Units
from evtype.effects.estimator import Fitted, Saved, Weights
from evtype.effects.sample import Sample

USUAL, ROWS_AT_ONCE = Recipe(), 8192


def in_chunks(read: Callable[..., Tensor], *inputs: Float[Tensor, "row ..."]) -> Tensor:
    """Apply a network to one table's rows, a few at a time. Rows are the result's second axis."""
    chunks = zip(*(each.split(ROWS_AT_ONCE) for each in inputs), strict=True)
    return torch.cat([read(*(each[None] for each in chunk)) for chunk in chunks], 1)


def rows_of(sample: Sample, design: Design, units: Units) -> Rows:
    """With the treatment as the query."""
    return Rows(design(sample.x), torch.tensor(sample.t[:, None]).float(), units.target(sample.y))


@dataclass(kw_only=True, eq=False, repr=False)
class Ensemble(Saved):
    members: int = USUAL.members
    penalties: float | Sequence[float] = USUAL.penalties
    width: int = USUAL.width
    layers: int = USUAL.layers
    steps: int | None = None
    random_state: int = 0

    @property
    def recipe(self) -> Recipe:
        """The networks' size and training settings, checked."""
        return Recipe.parse({name: getattr(self, name) for name in Recipe.model_fields})

    def _builder(self, fitted: Fitted) -> Builder:
        raise NotImplementedError

    def _fit_networks(self, about: Sequence[Fitted], tables: Sequence[Rows]) -> list[Weights]:
        def fit_alike(numbers: list[int]) -> list[Weights]:
            build, some = self._builder(about[numbers[0]]), [tables[n] for n in numbers]
            return [dict(each.state_dict()) for each in fit_networks(build, some, self.recipe)]

        keys = ((fitted.kind, rows.q.shape[1]) for fitted, rows in zip(about, tables, strict=True))
        return in_groups(keys, fit_alike)

    def _network(self, fitted: Fitted | None = None, weights: Weights | None = None) -> Any:
        fitted = fitted or self._fitted
        network = self.recipe.network(self._builder(fitted), fitted.design.n_inputs)
        network.load_state_dict({n: (weights or self.tensors_)[n] for n in network.state_dict()})
        return network.requires_grad_(False)
