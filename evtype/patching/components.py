"""Search for a small set of heads and MLPs that carries the switch, and test it on other worlds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from evtype import stats
from evtype.patching.bench import MORE_WORLDS, Bench, NoWorlds
from evtype.patching.edits import Transplant
from evtype.patching.sites import Site


def circuit_search(
    bench: Bench, sizes: Sequence[int] = (1, 2, 4, 8), n_random: int = 99, seed: int = 0
) -> pd.DataFrame:
    """Rank components on a development half of the worlds, and patch the best on the other half.

    One row per set size, with sufficiency (`release`), `necessity`, and the release of random
    sets of that size, against which `p` is a permutation test.
    """
    if len(bench.worlds) < bench.least:
        raise NoWorlds(
            "There are too few worlds to rank heads on one half and test them on the other. "
            f"{MORE_WORLDS}"
        )
    config = bench.network.shape
    components = [
        Site("mlp_out", layer) if head is None else Site("z", layer, head=head)
        for layer in range(config.layers)
        for head in (*range(config.heads), None)
    ]
    development, holdout = (
        replace(bench, worlds=bench.worlds[half::2], least=bench.least // 2) for half in (0, 1)
    )
    alone = development.release([Transplant(site) for site in components])
    ranked = [components[i] for i in alone.groupby("variant")["release"].mean().argsort()[::-1]]
    rng, rows = np.random.default_rng(seed), []
    for size in (size for size in sizes if size <= len(components)):
        randoms = [rng.choice(len(components), size, replace=False) for _ in range(n_random)]
        sets = [ranked[:size], *([components[i] for i in chosen] for chosen in randoms)]
        # Small models have few distinct sets, and each needs patching only once.
        distinct = {frozenset(sites): [Transplant(site) for site in sites] for sites in sets}
        table = holdout.release(list(distinct.values()))
        means = dict(zip(distinct, table.groupby("variant")["release"].mean(), strict=True))
        best, *null = (means[frozenset(sites)] for sites in sets)
        restored = [Transplant(site) for site in ranked[:size]]
        reverse = holdout.release([restored], recipient="zero", donor="as_trained")
        rows.append(
            {
                "size": size,
                "components": " ".join(site.node for site in ranked[:size]),
                **stats.mean(table["release"][table["variant"] == 0]).columns("release"),
                **stats.mean(reverse["release"]).columns("necessity"),
                "random_mean": np.mean(null),
                "p": stats.permutation_p(best, null),
                "development_worlds": alone["world"].nunique(),
                "holdout_worlds": table["world"].nunique(),
                "worlds_set_aside": alone["worlds_set_aside"][0] + table["worlds_set_aside"][0],
            }
        )
    return pd.DataFrame(rows)
