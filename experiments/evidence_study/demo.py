"""Run the demo with seeds 0, 1 and 2, tabulate what it must show, and ship seed 0's runs."""

import pandas as pd

import evtype
from evtype.results import write_table
from evtype.runs.shipped import ARMS
from experiments import RESULTS, RUNS
from experiments.lab import ship


def headline(seed):
    folder = evtype.demo(RUNS / f"demo-{seed}", seed=seed).parent
    rates = evtype.summarise(pd.read_csv(folder / "scores.csv")).set_index(["arm", "condition"])
    stream = pd.read_csv(folder / "patching.csv").query("hook == 'resid_pre' and layer == 1")
    release = stream.groupby("rows")["release"].mean()
    return {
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
    table = pd.DataFrame(map(headline, range(3)))
    write_table(table, RESULTS / "demo.csv", digits=3)
    print(table.to_string(index=False))
    for arm in ARMS:
        ship(RUNS / "demo-0/runs" / arm, arm)
