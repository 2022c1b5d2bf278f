"""A model's graph. Embeddings, heads and MLPs send; q, k, v, MLPs and the logits receive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.models.network import Shape
from evtype.patching.cache import ActivationCache
from evtype.patching.edits import Path
from evtype.patching.options import is_whole
from evtype.patching.sites import Site, node_site

REST, N_SIZES, MAX_ROW_SETS = "rest", 16, 100
Edges = Bool[np.ndarray, "part receiver sender"]


@dataclass(frozen=True)
class Graph:
    """With `row_sets`, each edge has a part for each of them, and one for the `rest`."""

    shape: Shape
    row_sets: Sequence[str] = ()

    def __post_init__(self) -> None:
        if REST in self.row_sets or len(self.row_sets) > MAX_ROW_SETS:
            raise EvtypeError(
                f"Edges can be split by up to {MAX_ROW_SETS} row sets, and the part `{REST}` is "
                "added for all other positions; give fewer, and none of that name."
            )

    @cached_property
    def senders(self) -> list[Site]:
        found = [Site("resid_pre", 0)]
        for layer in range(self.shape.layers):
            found += [*self._heads("z", layer), Site("mlp_out", layer)]
        return found

    @cached_property
    def receivers(self) -> list[Site]:
        found = []
        for layer in range(self.shape.layers):
            found += [
                *(s for hook in "qkv" for s in self._heads(hook, layer)),
                Site("mlp_in", layer),
            ]
        return [*found, Site("resid_post", self.shape.layers - 1)]

    def _heads(self, hook: str, layer: int) -> list[Site]:
        return [Site(hook, layer, head=head) for head in range(self.shape.heads)]

    @property
    def parts(self) -> list[str]:
        return [*self.row_sets, REST] if self.row_sets else ["all"]

    def n_before(self, receiver: Site) -> int:
        """How many senders it reads. They are the first so many."""
        if receiver.hook == "resid_post":
            return len(self.senders)
        own_heads = receiver.hook == "mlp_in" and not self.shape.is_parallel
        return 1 + receiver.layer * (self.shape.heads + 1) + own_heads * self.shape.heads

    @cached_property
    def exists(self) -> Edges:
        counts = np.array([self.n_before(receiver) for receiver in self.receivers])
        return np.stack([np.arange(len(self.senders)) < counts[:, None]] * len(self.parts))

    def positions(self, cache: ActivationCache) -> Bool[Tensor, "part context pos"]:
        if not self.row_sets:
            return torch.ones_like(cache.tokens(), dtype=torch.bool)[None]
        masks = torch.stack([cache.rows(rows) for rows in self.row_sets])
        if (masks.sum(0) > 1).any():
            raise EvtypeError(
                f"The row sets {', '.join(self.row_sets):.200} overlap, so a position would be in "
                "two parts of an edge; choose sets that share no position."
            )
        # The engine finds this set under its name, like any other.
        cache.known["rows", REST] = ~masks.any(0)
        return torch.cat([masks, cache.rows(REST)[None]])

    def path(self, part: int, receiver: int, sender: int) -> Path:
        rows = self.parts[part] if self.row_sets else "all"
        ends = self.receivers[receiver], self.senders[sender]
        return Path(replace(ends[0], rows=rows), [replace(ends[1], rows=rows)])

    def table(self, scores: Float[np.ndarray, "part receiver sender"]) -> pd.DataFrame:
        """One row for each edge, the largest in size first."""
        part, receiver, sender = self.exists.nonzero()
        table = pd.DataFrame(
            {
                "sender": np.array([site.node for site in self.senders])[sender],
                "receiver": np.array([site.node for site in self.receivers])[receiver],
                "score": scores[self.exists] + 0.0,
                **({"rows": np.array(self.parts)[part]} if self.row_sets else {}),
            }
        )
        return table.sort_values("score", key=lambda s: -s.abs(), kind="stable", ignore_index=True)

    def find(self, edges: pd.DataFrame) -> Int[np.ndarray, " edge"]:
        """Where each row of a table of edges is in the flattened `exists`."""

        def numbers(names: pd.Series, sites: list[Site], receives: bool) -> np.ndarray:
            known = {n: sites.index(node_site(n, self.shape, receives)) for n in names.unique()}
            return names.map(known).to_numpy(int)

        sender = numbers(edges["sender"], self.senders, False)
        receiver = numbers(edges["receiver"], self.receivers, True)
        part = edges["rows"].map(self.parts.index).to_numpy(int) if self.row_sets else 0 * sender
        for n in (~self.exists[part, receiver, sender]).nonzero()[0][:1]:
            raise EvtypeError(
                f"The edge from {edges['sender'].iloc[n]} to {edges['receiver'].iloc[n]} runs "
                "backwards: a node reads only what was written before it. Swap or remove it."
            )
        found = np.ravel_multi_index((part, receiver, sender), self.exists.shape)
        for n in pd.Index(found).duplicated().nonzero()[0][:1]:
            raise EvtypeError(
                f"The edge from {edges['sender'].iloc[n]} to {edges['receiver'].iloc[n]} is listed "
                "twice; list it once."
            )
        return found

    def sizes(self, given: Sequence[int] | None, n_ranked: int) -> list[int]:
        """The sizes of circuit to test: by default from none to all, and a tenth of the graph."""
        if given is None:
            spread = np.geomspace(1, n_ranked, N_SIZES).round()
            return sorted({0, min(int(self.exists.sum()) // 10, n_ranked), *map(int, spread)})
        if not len(given) or not all(is_whole(size) and 0 <= size <= n_ranked for size in given):
            raise EvtypeError(
                f"A circuit can have 0 to {n_ranked:,} edges here; give --size in that range."
            )
        return sorted({*map(int, given)})

    def only(self, chosen: Int[np.ndarray, " edge"]) -> Edges:
        edges = np.zeros_like(self.exists)
        edges.flat[chosen] = True
        return edges

    def connected(self, edges: Edges) -> Edges:
        """Those on some path from the embeddings to the logits. Keeping others changes nothing."""
        joined, n_senders = np.asarray(edges.any(0)), len(self.senders)
        node = {site.node: n for n, site in enumerate(self.senders)}
        owner = [node.get(site.node.partition(".")[0], n_senders) for site in self.receivers]
        is_fed, is_read = np.arange(n_senders + 1) == 0, np.arange(n_senders + 1) == n_senders
        for receiver, n in enumerate(owner):
            is_fed[n] |= (joined[receiver] & is_fed[:-1]).any()
        for receiver, n in reversed(list(enumerate(owner))):
            is_read[:-1] |= joined[receiver] & is_read[n]
        return edges & is_fed[:-1] & is_read[owner, None]
