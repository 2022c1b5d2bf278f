"""Averages of activations over other prompts, for mean ablation and for steering."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import EvtypeError, require_one_of
from evtype.evidence import Condition, under
from evtype.patching.cache import ActivationCache, At, Needs
from evtype.patching.edits import WorldMeans
from evtype.patching.pair_bench import PairBench
from evtype.patching.pair_cache import PairCache, lined_up_by
from evtype.patching.sites import HOOKS, Site
from evtype.patching.world_cache import TokenReader, caches
from evtype.scoring import Battery

PAIRS_IN_A_MEAN = 100
WORLDS_PER_SIZE = 100


def _calibration(battery: Battery) -> Battery:
    n_worlds = WORLDS_PER_SIZE * len(battery.worlds.sizes)
    # Another seed as well, so that they are other worlds even if validation worlds are scored.
    return battery.replace(domain="validation", seed=battery.seed ^ 1, n_worlds=n_worlds, n_rep=1)


def mean_activations(
    reader: TokenReader,
    battery: Battery,
    hooks: Collection[str],
    condition: Condition = "as_trained",
) -> WorldMeans:
    """Each position's mean activation over other worlds, for `Mean`.

    Args:
        reader: The model, such as `bench.reader`.
        battery: The worlds that will be patched. The mean is over validation worlds like them.
        hooks: The kinds of activation to average, in every layer.
        condition: An edit of the evidence, which should be that of the recipient.

    Example:
        Mean(Site("z", 2), mean_activations(bench.reader, bench.battery, ["z"]))
    """
    return _means(
        cache
        for batch in _calibration(battery).batches()
        for cache in caches(reader, under(condition, batch.evidence), batch.queries, _of(hooks))
    )


def _of(hooks: Collection[str]) -> Needs:
    for hook in hooks:
        require_one_of("hook", hook, HOOKS)
    return Needs(hooks, whole=True)


def _means(found: Iterable[ActivationCache]) -> WorldMeans:
    sums: dict[tuple[int, int], dict[At, Tensor]] = defaultdict(dict)
    counts: Counter[tuple[int, int]] = Counter()
    for cache in found:
        key = cache.prompts.tree.n_context, len(cache.prompts.tree.query)
        counts[key] += len(cache.ids)
        for at, activation in cache.trace().activations.items():
            sums[key][at] = activation.sum(0, keepdim=True) + sums[key].get(at, 0)
    return {key: {at: x / counts[key] for at, x in each.items()} for key, each in sums.items()}


class PairMeans:
    """Mean activations over up to 100 corrupt prompts, for `Mean`.

    Args:
        bench: A model with at least two pairs.
        sites: Where the means are needed. A site's positions are lined up between pairs from their
            ends, so a span's mean is over spans.

    Example:
        site = Site("mlp_out", 0, "last")
        pair_bench.release([Mean(site, PairMeans(pair_bench, [site]))])
    """

    def __init__(self, bench: PairBench, sites: Iterable[Site]) -> None:
        if len(bench.pairs) < 2:
            raise EvtypeError("A mean is taken over the pairs; give at least two pairs.")
        self.rows = {_whole(site): lined_up_by(site, bench.pairs) for site in sites}
        bench.check_rows({*self.rows.values()})
        n_slots = {r: max(p.slots(r).max() for p in bench.pairs) + 1 for r in {*self.rows.values()}}
        chosen = np.unique(
            np.linspace(0, len(bench.pairs) - 1, PAIRS_IN_A_MEAN).round().astype(int)
        )
        some = bench.only(bench.pairs[n].number for n in chosen)
        self.means: dict[Site, Tensor] = {}
        for cache in some.caches(_of({site.hook for site in self.rows}), "corrupt"):
            at = {
                r: cache.tensor(np.stack([p.filling(r, n) for p in cache.pairs]))
                for r, n in n_slots.items()
            }
            each = cache.tensor(np.arange(len(cache.ids))[:, None])
            for site, rows in self.rows.items():
                part = cache.trace().at(site)[each, at[rows]].float().sum(0) / len(chosen)
                self.means[site] = part + self.means.get(site, 0)

    def __call__(self, cache: ActivationCache, site: Site) -> Tensor:
        if (whole := _whole(site)) not in self.means or not isinstance(cache, PairCache):
            raise EvtypeError(f"There is no mean of {site}; give it to PairMeans with these pairs.")
        slots = np.stack([pair.slots(self.rows[whole]) for pair in cache.pairs])
        mean = self.means[whole]
        return mean[cache.tensor(slots.clip(max=len(mean) - 1))].to(cache.trace().final)


def _whole(site: Site) -> Site:
    return replace(site, head=None, neuron=None)


def mean_direction(
    reader: TokenReader, battery: Battery, site: Site, donor: Condition = "zero"
) -> Float[Tensor, "*feature"]:
    """One direction for `Steer`: the donor's activation less the original's, on average.

    Args:
        reader: The model, such as `bench.reader`.
        battery: The worlds that will be patched. The mean is over validation worlds like them.
        site: The activation, and the positions to average over.
        donor: The condition that the direction leads to.

    Example:
        site = Site("resid_pre", 2, "obs")
        Steer(site, dose=2, direction=mean_direction(bench.reader, bench.battery, site))
    """
    site.check(reader.network.shape)
    sums, n_positions, needs = [], 0, Needs([site.hook], [donor])
    for batch in _calibration(battery).batches():
        for cache in caches(reader, batch.evidence, batch.queries, needs):
            change = cache.trace(donor).at(site) - cache.trace().at(site)
            sums.append((change * cache.mask(site)).sum((0, 1)))
            n_positions += int(cache.as_computed(site, cache.rows(site.rows)).sum())
    return torch.stack(sums).sum(0) / max(n_positions, 1)
