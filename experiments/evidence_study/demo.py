"""Run the demo with seeds 0, 1 and 2, and tabulate what it must show.

It is run as it is by default, in both precisions, and at full length. The full-length runs of seed
0 are the ones that ship with the package.
"""

import pandas as pd

import evtype
from evtype.results import write_table
from evtype.runs.shipped import ARMS
from experiments import RESULTS, RUNS
from experiments.lab import ship

RECIPES = [("quick", "auto"), ("quick", "float32"), ("default", "auto")]


def headline(preset, precision, seed):
    folder = RUNS / f"demo-{preset}-{precision}-{seed}"
    evtype.demo(folder, seed=seed, preset=preset, settings={"training.precision": precision})
    rates = evtype.summarise(pd.read_csv(folder / "scores.csv")).set_index(["arm", "condition"])
    stream = pd.read_csv(folder / "patching.csv").query("hook == 'resid_pre' and layer == 1")
    release = stream.groupby("rows")["release"].mean()
    return {
        "preset": preset,
        "precision": precision,
        "seed": seed,
        "obs_reversed": rates.loc[("obs", "as_trained"), "reversed"],
        "obs_probe_reversed": rates.loc[("obs_probe", "as_trained"), "reversed"],
        "obs_probe_hit": rates.loc[("obs_probe", "as_trained"), "hit"],
        "erased_hit": rates.loc[("obs_probe", "erase_obs"), "hit"],
        "probe_hit": rates.loc[("probe", "as_trained"), "hit"],
        "release_passive": release["obs"],
        "release_probe": release["probe"],
    }


if __name__ == "__main__":
    table = pd.DataFrame([headline(*recipe, seed) for recipe in RECIPES for seed in range(3)])
    write_table(table, RESULTS / "demo.csv", digits=3)
    print(table.to_string(index=False))
    for arm in ARMS:
        ship(RUNS / "demo-default-auto-0/runs" / arm, arm)
