"""A chunk of prompts with its unedited runs, each computed once and only if it is needed."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.evidence import Condition
from evtype.models.gpt import Geometry
from evtype.models.network import KeysValues, Map, Network
from evtype.patching.alignment import Aligned, Place, masked, rotated
from evtype.patching.sites import HEAD_HOOKS, STREAM_HOOKS, Site

# In the last layer, other hooks are computed only at the positions that predict an answer.
AT_EVERY_POSITION = ("resid_pre", "k", "v")
# The donor that stands for another world's records, or for another pair.
RESAMPLED = "other_world"
At = tuple[str, int]  # A hook and a layer.
Final = Float[Tensor, "*variant context answer d_model"]  # The last stream, where answers are read.


class Needs(NamedTuple):
    """What a cache must hold. With `whole`, the last layer is computed at every position too."""

    hooks: Collection[str] = ()
    donors: Collection[Condition] = ()
    whole: bool = False


@dataclass(frozen=True)
class Trace:
    tokens: Int[Tensor, "context pos"]
    place: Place | None
    activations: dict[At, Float[Tensor, "context pos ..."]]
    keys_values: list[KeysValues]
    final: Final

    def at(self, site: Site) -> Float[Tensor, "context pos ..."]:
        return self.activations[site.hook, site.layer]


@dataclass
class ActivationCache(ABC):
    """A subclass says what is read off the answers: worlds a slope, and pairs their metric."""

    network: Network
    prompts: Aligned
    needs: Needs
    ids: Int[np.ndarray, " context"]  # The world or pair that each context belongs to.
    known: dict[Any, Any] = field(default_factory=dict, init=False)

    @abstractmethod
    def read(self, final: Final) -> Float[Tensor, "*variant context value"]: ...

    @property
    @abstractmethod
    def weights(self) -> Float[Tensor, "context value"]:
        """A context's metric is the sum of its values with these weights."""

    def metric(self, final: Final) -> Float[Tensor, "*variant context"]:
        return (self.read(final) * self.weights).sum(-1)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.network.device)

    @cached_property
    def geometry(self) -> Sequence[Geometry]:
        return self.network.place(self.prompts.tree)

    @cached_property
    def answer_positions(self) -> Int[Tensor, " answer"]:
        return self.tensor(self.prompts.tree.answer_positions)

    def tokens(self, donor: Condition | None = None) -> Int[Tensor, "context pos"]:
        return self.tensor(self.prompts.tokens[donor])

    def embedded(self, donor: Condition | None = None) -> Float[Tensor, "context pos d_model"]:
        return self.network.embed(self.tokens(donor), self.prompts.tree)

    def trace(self, donor: Condition | None = None) -> Trace:
        """The run on these prompts, or on the donor's."""
        if ("trace", donor) not in self.known:
            with torch.no_grad():
                self.known["trace", donor] = self.record(self.embedded(donor), donor)
        return self.known["trace", donor]

    def record(
        self,
        x: Float[Tensor, "context pos d_model"],
        donor: Condition | None = None,
        moves: Mapping[At, Map] | None = None,
    ) -> Trace:
        """Run from these embeddings, which may require a gradient, with some activations moved."""
        place = self.tensor(self.prompts.places[donor]) if self.prompts.places else None
        activations: dict[At, Tensor] = {}
        keys_values, placer = [], Placer.of(self, place)

        def note(layer: int, hook: str, activation: Tensor) -> Tensor:
            if moves and (hook, layer) in moves:
                activation = moves[hook, layer](activation)
            if hook in self.needs.hooks:
                # One tensor can be two sites, which need a gradient each.
                activation = activations[hook, layer] = activation.view_as(activation)
            return placer(layer, hook, activation) if placer else activation

        hooks = {*self.needs.hooks, *(Placer.HOOKS if placer else ())}
        for n, layer in enumerate(self.network.layers):
            taps = {hook: partial(note, n, hook) for hook in hooks}
            x, own = layer.forward(x, self.geometry[n], keep=self.keep(n), taps=taps)
            keys_values.append(own)
        return Trace(self.tokens(donor), place, activations, keys_values, self.at_answers(x))

    def resampled(self, site: Site) -> tuple[Tensor, Trace | None]:
        """Another world's or pair's activation, and its run if that lines up with this one."""
        return self.trace(RESAMPLED).at(site), self.trace(RESAMPLED)

    def rows(self, rows: str) -> Bool[Tensor, "context pos"]:
        if ("rows", rows) not in self.known:
            self.known["rows", rows] = self.tensor(self.prompts.layout.select(rows))
        return self.known["rows", rows]

    def is_trimmed(self, hook: str, layer: int) -> bool:
        return self.ends_at(hook, layer) and not self.needs.whole

    def ends_at(self, hook: str, layer: int) -> bool:
        """Whether the site matters only at the positions that predict an answer."""
        return layer == self.network.shape.layers - 1 and hook not in AT_EVERY_POSITION

    def keep(self, layer: int, start: int = 0) -> Int[Tensor, " answer"] | None:
        return self.answer_positions - start if self.is_trimmed("z", layer) else None

    def at_answers(self, x: Tensor) -> Tensor:
        """Of an array over the positions from some start to the end, those that predict."""
        if x.shape[1] == len(self.answer_positions):
            return x
        return x[:, self.answer_positions - (len(self.prompts.tree.query) - x.shape[1])]

    def as_computed(self, site: Site, per_position: Tensor) -> Tensor:
        """Keep, of an array over all positions, the positions that the site's activation has."""
        is_trimmed = self.is_trimmed(site.hook, site.layer)
        return self.at_answers(per_position) if is_trimmed else per_position

    def mask(self, site: Site) -> Bool[Tensor, "context pos ..."]:
        """True within the site; it broadcasts against the site's activation."""
        rows, shape = self.as_computed(site, self.rows(site.rows))[..., None], self.network.shape
        if site.neuron is not None:
            return rows & (torch.arange(shape.mlp_width, device=rows.device) == site.neuron)
        if site.head is not None:
            rows = rows & (torch.arange(shape.heads, device=rows.device) == site.head)
        return rows[..., None] if site.hook in HEAD_HOOKS else rows


@dataclass
class Placer:
    """The tap that orders the tokens of a union by their places; see `alignment`."""

    HOOKS = (*STREAM_HOOKS, "q", "k", "attn_scores")

    cache: ActivationCache
    places: dict[str, Place]  # Of the stream, and of this layer's keys and queries.

    @staticmethod
    def of(cache: ActivationCache, place: Place | None) -> Placer | None:
        return None if place is None else Placer(cache, {"stream": place})

    def __call__(
        self, layer: int, hook: str, x: Tensor, copies: Sequence[tuple[Tensor, Trace]] = ()
    ) -> Tensor:
        if hook == "attn_scores":
            return masked(x, self.places["q"], self.places["k"])
        if hook not in self.HOOKS:
            return x
        kept = partial(self.cache.as_computed, Site(hook, layer))
        place = kept(self.places["stream"])
        for mask, origin in copies:
            assert origin.place is not None
            place = torch.where(mask.reshape(*mask.shape[:2], -1, 1), kept(origin.place), place)
        if hook in ("q", "k"):
            self.places[hook] = place
            assert self.cache.network.frequencies is not None
            return rotated(x, place, self.cache.network.frequencies)
        if not self.cache.is_trimmed(hook, layer):
            self.places["stream"] = place
        return x
