"""A chunk of prompts with its unedited runs, each computed once and only if it is needed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.evidence import Condition, Evidence, Queries
from evtype.models.gpt import Block, Geometry, KeysValues
from evtype.models.reader import ModelReader
from evtype.patching.alignment import Aligned, Place, align, masked, rotated
from evtype.patching.sites import HEAD_HOOKS, STREAM_HOOKS, Site

# In the last layer, other hooks are computed only at the positions that predict an answer.
AT_EVERY_POSITION = ("resid_pre", "k", "v")


@dataclass(frozen=True)
class Trace:
    tokens: Int[Tensor, "context pos"]
    place: Place | None
    activations: dict[tuple[str, int], Float[Tensor, "context pos ..."]]
    keys_values: list[KeysValues]
    logits: Float[Tensor, "context answer symbol"]

    def at(self, site: Site) -> Float[Tensor, "context pos ..."]:
        return self.activations[site.hook, site.layer]


@dataclass
class ActivationCache:
    reader: ModelReader
    evidence: Evidence
    queries: Queries
    prompts: Aligned
    hooks: Collection[str]
    _traces: dict[Condition | None, Trace] = field(default_factory=dict)
    _rows: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.geometry, self.answer_positions = self.reader.model.place(self.prompts.tree)

    def trace(self, donor: Condition | None = None) -> Trace:
        """The run on these prompts, or on the same contexts under the condition `donor`."""
        if donor not in self._traces:
            self._traces[donor] = self.record(donor)
        return self._traces[donor]

    def record(self, donor: Condition | None = None, gradients: bool = False) -> Trace:
        tokens, places = self.reader.tensor(self.prompts.tokens[donor]), self.prompts.places
        place = self.reader.tensor(places[donor]) if places else None
        activations: dict[tuple[str, int], Tensor] = {}
        keys_values: list[KeysValues] = []
        placer = Placer.of(self, place)

        def note(hook: str, activation: Tensor) -> Tensor:
            if hook in self.hooks:
                # One tensor can be two sites, which need a gradient each.
                activation = activation.view_as(activation) if gradients else activation
                activations[hook, len(keys_values)] = activation
            return placer(len(keys_values), hook, activation) if placer else activation

        def run_block(
            block: Block, x: Tensor, where: Geometry, keep: Tensor
        ) -> tuple[Tensor, KeysValues]:
            if gradients and not x.requires_grad:
                x.requires_grad_()  # The weights are frozen, so gradients must start here.
            x, own = block.forward(x, where, keep=keep, tap=note)
            keys_values.append(own)
            return x, own

        with torch.set_grad_enabled(gradients):
            logits = self.reader.model(tokens, self.geometry, self.answer_positions, run_block)
        return Trace(tokens, place, activations, keys_values, logits)

    def rows(self, rows: str) -> Bool[Tensor, "context pos"]:
        if rows not in self._rows:
            self._rows[rows] = self.reader.tensor(self.prompts.layout.select(rows).copy())
        return self._rows[rows]

    def is_trimmed(self, hook: str, layer: int) -> bool:
        return layer == self.reader.model.config.layers - 1 and hook not in AT_EVERY_POSITION

    def as_computed(self, site: Site, per_position: Tensor) -> Tensor:
        """Keep, of an array over all positions, the positions that the site's activation has."""
        return (
            per_position[:, self.answer_positions]
            if self.is_trimmed(site.hook, site.layer)
            else per_position
        )

    def mask(self, site: Site) -> Bool[Tensor, "context pos ..."]:
        """True within the site; it broadcasts against the site's activation."""
        rows = self.as_computed(site, self.rows(site.rows))[..., None]
        if site.hook not in HEAD_HOOKS:
            return rows
        if site.head is None:
            return rows[..., None]
        heads = torch.arange(self.reader.model.config.heads, device=rows.device)
        return (rows & (heads == site.head))[..., None]


@dataclass
class Placer:
    """The tap that orders the tokens of a union by their places; see `alignment`."""

    cache: ActivationCache
    places: dict[str, Place]  # Of the stream, and of this layer's keys and queries.

    @staticmethod
    def of(cache: ActivationCache, place: Place | None) -> "Placer | None":
        return None if place is None else Placer(cache, {"stream": place})

    def __call__(
        self, layer: int, hook: str, x: Tensor, copies: Sequence[tuple[Tensor, Trace]] = ()
    ) -> Tensor:
        if hook == "attn_scores":
            return masked(x, self.places["q"], self.places["k"])
        if hook not in (*STREAM_HOOKS, "q", "k"):
            return x
        kept = partial(self.cache.as_computed, Site(hook, layer))
        place = kept(self.places["stream"])
        for mask, origin in copies:
            assert origin.place is not None
            place = torch.where(mask.reshape(*mask.shape[:2], -1, 1), kept(origin.place), place)
        if hook in ("q", "k"):
            self.places[hook] = place
            return rotated(x, place, self.cache.reader.model.config)
        if not self.cache.is_trimmed(hook, layer):
            self.places["stream"] = place
        return x


def caches(
    reader: ModelReader,
    evidence: Evidence,
    queries: Queries,
    hooks: Collection[str],
    donors: Iterable[Condition] = (),
) -> Iterator[ActivationCache]:
    aligned = align(reader, evidence, queries, donors)
    for at in reader.chunks(aligned.tokens[None]):
        yield ActivationCache(reader, evidence[at], queries[at], aligned[at], hooks)
