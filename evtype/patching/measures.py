"""What a model attends to, and how far an edit disturbs answers that it should leave alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from einops import reduce

from evtype.evidence import Condition, under
from evtype.patching.bench import Bench
from evtype.patching.cache import ActivationCache, Needs
from evtype.patching.sites import Site
from evtype.patching.task import describe
from evtype.patching.variants import Variant
from evtype.patching.world_cache import caches, caches_for, edited_logits


def attention_mass(
    bench: Bench, sources: Sequence[str], readers: str = "last", condition: Condition = "as_trained"
) -> pd.DataFrame:
    """The share of each head's attention that goes from some positions to others, in each world.

    Args:
        bench: A model with its worlds.
        sources: The row sets that are attended to. Each gets its own rows in the table.
        readers: The positions that attend. In the last layer only those that predict an answer
            count, and without any the mass is NaN.
        condition: An edit of the evidence, such as `swap_tags`.

    Returns:
        The columns `world, layer, head, rows, mass`.

    Example:
        attention_mass(bench, ["obs", "probe"]).groupby(["layer", "head", "rows"])["mass"].mean()
    """
    config, parts = bench.network.shape, []
    for batch in bench.batches("Reading attention"):
        found = caches(
            bench.reader, under(condition, batch.evidence), batch.queries, Needs(["pattern"])
        )
        mass = torch.cat([_mass(cache, sources, readers) for cache in found]).cpu().numpy()
        per_world = reduce(mass, "(world rep) ... -> world ...", "mean", world=len(batch.ids))
        index = pd.MultiIndex.from_product(
            [batch.ids.tolist(), range(config.layers), range(config.heads), sources],
            names=["world", "layer", "head", "rows"],
        )
        parts.append(pd.DataFrame({"mass": per_world.ravel()}, index).reset_index())
    return pd.concat(parts, ignore_index=True)


def _mass(cache: ActivationCache, sources: Sequence[str], readers: str) -> torch.Tensor:
    wanted = torch.stack([cache.rows(rows) for rows in sources], -1).float()
    layers = []
    for layer in range(cache.network.shape.layers):
        site = Site("pattern", layer, readers)
        weight = cache.as_computed(site, cache.rows(readers)).float()
        weight /= weight.sum(1, keepdim=True)
        layers.append(torch.einsum("cp,cphk->chk", weight, cache.trace().at(site)) @ wanted)
    return torch.stack(layers, 1)


def divergence(bench: Bench, variants: Sequence[Variant]) -> pd.DataFrame:
    """KL from the unedited answer to the edited one, in nats, at x = 0 and at the grid's ends.

    At x = 0 the right answer does not depend on the slope, so an edit that only turns the slope
    should leave it nearly alone.
    """
    parts = []
    for batch in bench.batches("Checking divergence"):
        found = []
        for cache in caches_for(bench.reader, batch.evidence, batch.queries, variants):
            logits = [cache.network.unembed(cache.trace().final), *edited_logits(cache, variants)]
            own, *edited = (
                cache.readout.log_probabilities(each).log_softmax(-1) for each in logits
            )
            found.append((own.exp() * (own - torch.stack(edited))).sum(-1).cpu().numpy())
        for index, kl in enumerate(np.concatenate(found, 1)):
            curve = batch.curve(kl)
            columns = {
                "kl_at_zero": curve[:, batch.grid == 0].mean(1),
                "kl_at_ends": curve[:, [0, -1]].mean(1),
            }
            parts.append(pd.DataFrame({"world": batch.ids, **describe(variants[index]), **columns}))
    return pd.concat(parts, ignore_index=True)
