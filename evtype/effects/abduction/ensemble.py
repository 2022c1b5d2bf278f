"""The parameters of an estimator that is an ensemble of small networks, and their storage."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from evtype.effects.abduction.fitting import Recipe, Rows, fit_networks
from evtype.effects.abduction.stacks import StackedNetwork, Trunk
from evtype.effects.estimator import Fitted, Saved
from evtype.errors import EvtypeError

USUAL = Recipe()
MAX_RANK = 256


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
        return Recipe.parse({name: getattr(self, name) for name in Recipe.model_fields})

    @staticmethod
    def _checked_rank(rank: int) -> int:
        if rank not in range(1, MAX_RANK + 1):
            raise EvtypeError(f"rank = {rank!r}; choose a whole number from 1 to {MAX_RANK}.")
        return int(rank)

    def _builder(self, fitted: Fitted) -> Callable[[Trunk], StackedNetwork]:
        raise NotImplementedError

    def _fit_networks(
        self, about: Sequence[Fitted], tables: Sequence[Rows]
    ) -> list[dict[str, Tensor]]:
        alike = defaultdict(list)
        weights: dict[int, dict[str, Tensor]] = {}
        for number, (fitted, rows) in enumerate(zip(about, tables, strict=True)):
            alike[fitted.kind, rows.q.shape[1]].append(number)
        for numbers in alike.values():
            build = self._builder(about[numbers[0]])
            networks = fit_networks(build, [tables[n] for n in numbers], self.recipe)
            weights |= {
                n: dict(each.state_dict()) for n, each in zip(numbers, networks, strict=True)
            }
        return [weights[number] for number in range(len(tables))]

    def _network(
        self, fitted: Fitted | None = None, weights: dict[str, Tensor] | None = None
    ) -> Any:
        fitted = fitted or self._fitted
        network = self.recipe.network(self._builder(fitted), fitted.design.n_inputs)
        network.load_state_dict({n: (weights or self.tensors_)[n] for n in network.state_dict()})
        return network.requires_grad_(False)
