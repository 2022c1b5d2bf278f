"""The standard sets of patches, and the whole analysis as summary tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from evtype import stats
from evtype.patching.bench import Bench, NoWorlds
from evtype.patching.calibration import mean_direction
from evtype.patching.classifier import classify_sign
from evtype.patching.components import circuit_search
from evtype.patching.edits import Knockout, Path, Steer
from evtype.patching.grids import grid, row_types
from evtype.patching.measures import attention_mass, divergence
from evtype.patching.sites import Site
from evtype.patching.variants import Variant
from evtype.scoring import FLAT, summarise_release

DOSES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
CELLS = ("tags", "names", "numbers", "cause", "outcome", "others")
SITE = ["hook", "layer", "rows", "head"]


def _layers(bench: Bench) -> range:
    return range(bench.network.shape.layers)


def _heads(bench: Bench) -> range:
    return range(bench.network.shape.heads)


def layer_grid(bench: Bench) -> list[Variant]:
    hooks = ["resid_pre", "resid_post", "k+v", "read"]
    return grid(hooks, _layers(bench), row_types(bench.battery.evidence))


def head_grid(bench: Bench) -> list[Variant]:
    layers, heads = _layers(bench), _heads(bench)
    return [
        *grid(["z"], layers, ["all"], heads),
        *grid(["mlp_out"], layers),
        *grid(["k", "v", "k+v", "read"], layers, ["obs"], heads),
    ]


def _cell_grid(bench: Bench) -> list[Variant]:
    return grid(["k+v", "read"], _layers(bench), [f"obs.{cell}" for cell in CELLS])


def _forwards(variants: Callable[[Bench], list[Variant]], bench: Bench) -> pd.DataFrame:
    if variants not in bench.scanned:
        bench.scanned[variants] = bench.release(variants(bench))
    return bench.scanned[variants]


def _both_ways(variants: Callable[[Bench], list[Variant]], bench: Bench) -> pd.DataFrame:
    """Sufficiency patches the zeroed run into the original; necessity, the original into it."""
    tables = [
        _forwards(variants, bench),
        bench.release(variants(bench), recipient="zero", donor="as_trained"),
    ]
    return pd.concat(map(summarise_release, tables), ignore_index=True)


def path_scan(bench: Bench) -> pd.DataFrame:
    """Every direct path from a head to the q, k or v of a head in the next layer."""
    paths = [
        Path(Site(hook, layer + 1, head=receiver), [Site("z", layer, head=sender)])
        for layer in _layers(bench)[:-1]
        for sender in _heads(bench)
        for receiver in _heads(bench)
        for hook in "qkv"
    ]
    table = summarise_release(bench.release(paths))
    return table.assign(
        sender_layer=[path.senders[0].layer for path in paths],
        sender_head=[path.senders[0].head for path in paths],
    )


def knockout_scan(bench: Bench) -> pd.DataFrame:
    """Stop the query, in one head or a whole layer, from attending to the passive positions."""
    cuts = grid(["pattern"], _layers(bench), ["query"], [None, *_heads(bench)], Knockout)
    return summarise_release(bench.release(cuts))


def steering_curve(bench: Bench) -> pd.DataFrame:
    """Release against dose, at the passive positions of each layer's input."""
    labels, variants = [], []
    for site in (Site("resid_pre", layer, "obs") for layer in _layers(bench)):
        shared = mean_direction(bench.reader, bench.battery, site)
        for name, direction in (("per_prompt", None), ("calibrated", shared)):
            variants += [Steer(site, dose, direction) for dose in DOSES]
            labels += [{"direction": name, "dose": dose} for dose in DOSES]
    return summarise_release(bench.release(variants)).join(pd.DataFrame(labels))


def attribution_check(bench: Bench) -> pd.DataFrame:
    """Gradient estimates beside exact patches, with their correlation over each site's worlds."""
    layers, heads = _forwards(layer_grid, bench), _forwards(head_grid, bench)
    heads = heads.assign(variant=heads["variant"] + len(layer_grid(bench)))
    exact = pd.concat([layers, heads], ignore_index=True)
    estimated = bench.release([*layer_grid(bench), *head_grid(bench)], method="gradient")
    with np.errstate(invalid="ignore", divide="ignore"):
        agreement = (
            exact.assign(estimate=estimated["release"])
            .groupby("variant")
            .apply(lambda site: np.corrcoef(site["release"], site["estimate"])[0, 1])
        )
    return summarise_release(exact).assign(
        estimate=estimated.groupby("variant")["release"].mean(), correlation=agreement
    )


def attention_scan(bench: Bench) -> pd.DataFrame:
    """Where the answering tokens look. Under `swap_tags`, row sets still mean the same records."""
    rows = row_types(bench.battery.evidence)
    sources = [*rows, "bos", *(f"{kind}.{cell}" for kind in rows[:-1] for cell in CELLS[:5])]
    other = {"obs": "probe", "probe": "obs"}
    swapped = {".".join(other.get(term, term) for term in s.split(".")): s for s in sources}
    own = attention_mass(bench, sources)
    after = attention_mass(bench, list(swapped), condition="swap_tags")
    table = own.assign(swap_change=after["mass"] - own["mass"])
    return stats.means_by(table, ["layer", "head", "rows"], ["mass", "swap_change"])


def type_scan(bench: Bench) -> pd.DataFrame:
    """How far each site, taken from a run with swapped tags, moves the slope, over all worlds."""
    everywhere = replace(bench, worlds=range(bench.battery.n_worlds))
    layers, rows = _layers(bench), row_types(bench.battery.evidence)[:-1]
    variants = [
        *grid(["resid_pre"], [0]),
        *grid(["z"], layers, ["all"], _heads(bench)),
        *grid(["k", "v"], layers, [f"{kind}.{cell}" for kind in rows for cell in CELLS[:3]]),
    ]
    table = everywhere.slopes(variants, donor="swap_tags")
    table["shift"] = table["slope_patched"] - table["slope_recipient"]
    return stats.means_by(table, SITE, ["shift"])


def controls(bench: Bench) -> pd.DataFrame:
    """For the patch at passive positions: its KL, and whether worlds that were hits stay hits."""
    variants = grid(["resid_pre"], _layers(bench), ["obs"])
    table = stats.means_by(divergence(bench, variants), ["layer"], ["kl_at_zero", "kl_at_ends"])
    choosing = bench.battery.replace(context_set=max(bench.battery.context_set - 1, 0))
    try:
        hits = Bench.choose(bench.reader, choosing, "hit", bench.progress).slopes(variants)
    except NoWorlds:
        return table.assign(hit_worlds=0)
    by_layer = (hits[["slope_recipient", "slope_patched"]] > FLAT).groupby(hits["variant"])
    counts = by_layer.sum().set_axis(["hits_unpatched", "hits_patched"], axis=1)
    return table.assign(hit_worlds=by_layer.size()).join(counts)


def sign_classifiers(bench: Bench) -> pd.DataFrame:
    return stats.means_by(
        classify_sign(bench.reader, bench.battery), ["kind", "layer"], ["accuracy"]
    )


ANALYSES: dict[str, Callable[[Bench], pd.DataFrame]] = {
    "layers": partial(_both_ways, layer_grid),
    "heads": partial(_both_ways, head_grid),
    "cells": partial(_both_ways, _cell_grid),
    "circuit": circuit_search,
    "controls": controls,
    "attention": attention_scan,
    "knockouts": knockout_scan,
    "paths": path_scan,
    "attribution": attribution_check,
    "probes": sign_classifiers,
    "steering": steering_curve,
    "types": type_scan,
}
