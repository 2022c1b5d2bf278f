"""The study in the paper's record format: train `paper_small`, make every table, and ship it."""

import importlib

import pandas as pd

import evtype
from evtype.reporting.demo_page import SHIPPED_SUMMARY
from evtype.results import write_table
from evtype.runs.shipped import ARMS
from experiments import published_runs
from experiments.lab import main, ship

# The first eight are those of the study in our own format, on these runs.
SCRIPTS = [
    "inventory", "arms", "seeds", "novel", "erasure", "dose", "type_controls", "mechanism",
    "targets", "donors", "weights",
]  # fmt: skip


def shipped_summary():
    """What the demo's report shows of the shipped runs."""
    mixed = ["as_trained", "erase_obs", "double_probes"]
    scores = [
        evtype.score(f"paper_{arm}", conditions=mixed if arm == "obs_probe" else "as_trained")
        for arm in ARMS
    ]
    table = evtype.summarise(pd.concat(scores)).filter(
        ["arm", "condition", "hit", "flat", "reversed", "ratio_true"]
    )
    is_mixed = (table["arm"] == "paper_obs_probe") & (table["condition"] == "as_trained")
    table.loc[is_mixed, "weight"] = evtype.weigh("paper_obs_probe", worlds="trap")["weight"][0]
    return table


def ship_arms(lab):
    for arm in ARMS:
        ship(lab.folder(arm), f"paper_{arm}")
    write_table(shipped_summary(), SHIPPED_SUMMARY, digits=4)


def run(lab):
    for name in SCRIPTS:
        importlib.import_module(f"experiments.{name}").run(lab)
    if lab.scale == "laptop":
        ship_arms(lab)


if __name__ == "__main__":
    main(run, "published", published_runs.configs)
