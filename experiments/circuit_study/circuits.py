"""Circuits, variables and low-rank edits, in three seeds of the mixed and the cured model.

Both record formats are covered, which makes twelve runs. Those that are missing are trained first.
"""

import numpy as np
import pandas as pd

import evtype
from evtype.patching import NoWorlds
from evtype.patching.circuits import CircuitSearch
from evtype.patching.scans import head_grid, layer_grid
from experiments import RUNS, cure_runs, low_rank, published_runs, variables
from experiments.lab import Lab, labelled, main
from experiments.study_runs import SEEDS, seeded

DONORS = ("zero", "mirror", "swap_tags")
SIZES = (0, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 40, 60, 100, 262)
WORLDS = {"among": "all", "n_worlds": 160, "n_rep": 2}


def runs(lab):
    """By record format, model and seed."""
    own = Lab(lab.scale, RUNS / lab.scale, lab.results, progress=lab.progress)
    cure, published = (
        Lab(lab.scale, RUNS / topic / lab.scale, lab.results, progress=lab.progress, cells=cells)
        for topic, cells in (("cure", cure_runs.configs), ("published", published_runs.configs))
    )
    for seed in SEEDS:
        for order, model, where, name in [
            ("query_first", "mixed", own, seeded("obs_probe", seed)),
            ("published", "mixed", published, seeded("obs_probe", seed)),
            ("published", "cured", published, seeded("cured", seed)),
            ("query_first", "cured", cure, f"cured-{seed}"),
        ]:
            where.train([name], twins=False)
            yield {"order": order, "model": model, "seed": seed}, where.run(name)


def under_each_donor(run, worlds=WORLDS, sizes=SIZES):
    """Each donor's own circuit, and the circuit found under `zero` tested under the other two."""
    bench, edges, curves = evtype.bench(run, **worlds), {}, []
    for donor in DONORS:
        try:
            search = CircuitSearch.of(bench, donor)
        except NoWorlds:  # The donor changes nothing that this model responds to.
            continue
        edges[donor] = search.scores("exact")
        about = {
            "donor": donor,
            "worlds": len(search.held_out),
            "gap": search.held_out.abs().mean(),
        }
        for found_under in edges.keys() & {"zero", donor}:
            curve = search.faithfulness(edges[found_under], sizes, int(found_under == donor))
            curves.append(labelled(curve, found_under=found_under, **about))
    best = pd.concat(labelled(table.head(26), donor=donor) for donor, table in edges.items())
    return {
        "edges": best,
        "faithfulness": pd.concat(curves).sort_values(["donor", "found_under", "n_edges"]),
    }


def by_default(run, **worlds):
    """What `evtype circuit` gives, and how well gradients agree with exact patches there."""
    bench = evtype.bench(run, **worlds)
    search, sites, rows = CircuitSearch.of(bench), [*layer_grid(bench), *head_grid(bench)], []
    exact = None
    for method in ("exact", "gradient", "integrated"):
        edges = search.scores(method)
        tenth = search.faithfulness(edges, [len(edges) // 10]).iloc[0]
        found = {
            "edges": edges.sort_values(["sender", "receiver"])["score"],
            "sites": bench.release(sites, method=method).groupby("variant")["release"].mean(),
        }
        exact = exact or found
        agreement = {f"r_{name}": np.corrcoef(found[name], exact[name])[0, 1] for name in found}
        rows.append({"method": method, **agreement, **tenth, "worlds": len(search.held_out)})
    return {"methods": pd.DataFrame(rows)}


def run(lab):
    tables = {}
    for labels, each in runs(lab):
        found = under_each_donor(each) | variables.search(each, controls=labels["seed"] == 0)
        if labels["model"] == "mixed":
            found |= by_default(each) | low_rank.cure(each)
        else:
            found |= low_rank.undo(each)
        for name, table in found.items():
            tables.setdefault(name, []).append(labelled(table, **labels))
            lab.save(name, tables[name])


if __name__ == "__main__":
    main(run, "circuits")
