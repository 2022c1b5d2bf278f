"""Averages of activations over validation worlds, for mean ablation and for steering."""

from collections import defaultdict
from collections.abc import Collection

import torch
from jaxtyping import Float
from torch import Tensor

from evtype.errors import require_one_of
from evtype.evidence import Condition, under
from evtype.models.reader import ModelReader
from evtype.patching.cache import caches
from evtype.patching.edits import Means, Steer
from evtype.patching.engine import caches_for
from evtype.patching.sites import HOOKS, Site
from evtype.scoring import Battery

WORLDS_PER_SIZE = 100


def _calibration(battery: Battery) -> Battery:
    n_worlds = WORLDS_PER_SIZE * len(battery.worlds.sizes)
    # Another seed as well, so that they are other worlds even if validation worlds are scored.
    return battery.replace(domain="validation", seed=battery.seed ^ 1, n_worlds=n_worlds, n_rep=1)


def mean_activations(
    reader: ModelReader,
    battery: Battery,
    hooks: Collection[str],
    condition: Condition = "as_trained",
) -> Means:
    """Each position's mean activation, over calibration worlds like the battery's."""
    for hook in hooks:
        require_one_of("hook", hook, HOOKS)
    sums: dict[int, dict[tuple[str, int], Tensor]] = defaultdict(dict)
    counts: dict[int, int] = defaultdict(int)
    for batch in _calibration(battery).batches():
        for cache in caches(reader, under(condition, batch.evidence), batch.queries, hooks):
            n_contexts, n_positions = cache.trace().tokens.shape
            counts[n_positions] += n_contexts
            for at, activation in cache.trace().activations.items():
                sums[n_positions][at] = activation.sum(0, keepdim=True) + sums[n_positions].get(
                    at, 0
                )
    return {
        n: {at: total / counts[n] for at, total in totals.items()} for n, totals in sums.items()
    }


def mean_direction(
    reader: ModelReader, battery: Battery, site: Site, donor: Condition = "zero"
) -> Float[Tensor, "*feature"]:
    """The donor's activation minus the original, averaged over the site in calibration worlds."""
    sums, n_positions = [], 0
    for batch in _calibration(battery).batches():
        for cache in caches_for(reader, batch.evidence, batch.queries, [Steer(site, donor=donor)]):
            change = cache.trace(donor).at(site) - cache.trace().at(site)
            sums.append((change * cache.mask(site)).sum((0, 1)))
            n_positions += int(cache.as_computed(site, cache.rows(site.rows)).sum())
    return torch.stack(sums).sum(0) / max(n_positions, 1)
