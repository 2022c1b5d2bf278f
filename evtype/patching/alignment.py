"""Line donors up with a prompt by record and cell, wherever their tokens stand.

Most donors change only values, so that each position means the same in both prompts. Others move,
add or drop tokens. All prompts are then laid out on the union of their tokens:

    union        <bos>  <obs> a +1  <do> a -2  <ask> ...
    as_trained    -7     -6  -5 -4   -3  -2 -1    0         distance from the query
    erase_obs     -4     absent      -3  -2 -1    0

Each token carries its place: that distance, and whether it is present. An absent token is still
computed, but nothing attends to it. A transplanted stream, key or query brings its place along,
so that transplanting everything gives the donor's own run.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Condition, Evidence, Queries, under
from evtype.formats.layout import NOTHING, SLOTS_PER_RECORD, Layout
from evtype.formats.tree import Tree
from evtype.models.reader import ModelReader

Place = Int[Tensor, "context pos #head 2"]


class RowSets(Protocol):
    def select(self, rows: str) -> Bool[np.ndarray, "context pos"]: ...
    def __getitem__(self, at: Any) -> Self: ...


@dataclass(frozen=True)
class Aligned:
    """Tokens and places by donor, and under None the prompts' own. No places if nothing moves."""

    tokens: dict[Condition | None, Int[np.ndarray, "context pos"]]
    places: dict[Condition | None, Int[np.ndarray, "context pos 1 2"]]
    layout: RowSets
    tree: Tree

    def __getitem__(self, at: slice) -> Aligned:
        tokens, places = ({k: v[at] for k, v in by.items()} for by in (self.tokens, self.places))
        return Aligned(tokens, places, self.layout[at], self.tree)


def align(
    reader: ModelReader, evidence: Evidence, queries: Queries, donors: Iterable[Condition]
) -> Aligned:
    versions: dict[Condition | None, Evidence] = {None: evidence}
    versions |= {donor: under(donor, evidence) for donor in donors}
    prompts = {donor: reader.prompts(each, queries) for donor, each in versions.items()}
    layouts = [reader.readout.form.layout(versions[d], queries, p.tree) for d, p in prompts.items()]
    tokens, tree = {donor: each.tokens for donor, each in prompts.items()}, prompts[None].tree
    if all(np.array_equal(each.slot, layouts[0].slot) for each in layouts):
        return Aligned(tokens, {}, layouts[0], tree)

    # All prompts side by side. A token's key is the same in each, and unique to its context.
    joined = Layout(*map(np.hstack, zip(*(vars(each).values() for each in layouts), strict=True)))
    starts = np.cumsum([0, *(each.shape[1] for each in tokens.values())])
    keys = joined.slot + (np.arange(len(evidence))[:, None] << 44)
    is_first = ~pd.Index(keys.ravel()).duplicated().reshape(keys.shape)
    if np.ptp(is_first.sum(1)):
        raise EvtypeError(
            "This donor adds more tokens to some contexts than to others; make it add equally many."
        )
    first = is_first.nonzero()[1].reshape(len(keys), -1)
    # The donors' extra tokens go between the prompt's own context and its queries.
    first = np.hstack(
        [first[:, : tree.n_context], first[:, starts[1] :], first[:, tree.n_context : starts[1]]]
    )
    all_tokens = np.hstack(list(tokens.values()))
    distance = np.concatenate([p.tree.depth - p.tree.n_context for p in prompts.values()])
    places, union = {}, np.take_along_axis(keys, first, 1)
    for donor, start, end in zip(prompts, starts, starts[1:], strict=False):
        found = pd.Index(keys[:, start:end].ravel()).get_indexer(union.ravel()).reshape(first.shape)
        at = np.where(found < 0, first, start + found % (end - start))
        tokens[donor] = np.take_along_axis(all_tokens, at, 1)
        places[donor] = np.stack([distance[at], found >= 0], -1)[:, :, None]

    # A token that a donor adds to a record goes by what that record is in the prompt itself.
    _, opens, which = np.unique(keys // SLOTS_PER_RECORD, return_index=True, return_inverse=True)
    opening = opens[which].reshape(keys.shape) % keys.shape[1]
    owner = joined.at(opening)
    joined = replace(
        joined, part=owner.part, record=np.where(opening < starts[1], owner.record, NOTHING)
    )
    return Aligned(tokens, places, joined.at(first), _unordered(tree, first.shape[1]))


def _unordered(tree: Tree, length: int) -> Tree:
    """A tree with a longer context, whose order and positions are left to the places."""
    added = length - len(tree.query)
    sees = np.pad(tree.sees, (added, 0))
    sees[:, : tree.n_context + added] = True
    query = np.pad(tree.query, (added, 0), constant_values=-1)
    return Tree(
        np.full(length, -1), np.zeros(length, dtype=int), sees, query, tree.answer_positions + added
    )


def rotated(
    x: Float[Tensor, "context pos head d_head"], place: Place, frequencies: Float[Tensor, " pair"]
) -> Float[Tensor, "context pos head d_head"]:
    angle = place[..., :1] * frequencies.repeat(2).to(x)
    a, b = x.chunk(2, -1)
    return x * angle.cos() + torch.cat([-b, a], -1) * angle.sin()


def masked(
    scores: Float[Tensor, "context pos head key"], readers: Place, keys: Place
) -> Float[Tensor, "context pos head key"]:
    """A token sees those that are present and stand no later. The first is always seen."""
    distance, present = keys.permute(3, 0, 2, 1)[:, :, None]
    hidden = (distance > readers[..., :1]) | (present == 0)
    hidden[..., 0] = False
    return scores.masked_fill(hidden, -torch.inf)
