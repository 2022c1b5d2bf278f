"""The CLadder audit, and steering on it."""

from itertools import product

import pandas as pd

import evtype
from evtype import stats
from evtype.patching import EditedReader, Site, Steer
from evtype.scoring.inference import estimate_rows
from evtype.worlds.cladder import read_cladder
from experiments.lab import labelled, main

STEERED = "cladder-positive-obs_probe"
STEERED_LAYERS = {"laptop": [1], "tiny": [1], "paper": [2, 3]}


def truth_check(records):
    """Our exact ATE against the published one."""
    errors = pd.DataFrame(
        {"family": r.family, "error": abs(r.model.ate - r.published_ate)} for r in records
    )
    return errors.groupby("family")["error"].agg(records="size", largest_error="max").reset_index()


def steering(lab):
    reader = lab.run(STEERED).reader()
    sites = [Site("resid_pre", layer, "obs") for layer in STEERED_LAYERS[lab.scale]]
    readers = {
        f"dose-{dose:g}": EditedReader(reader, [Steer(site, dose) for site in sites])
        for dose in (0, 0.5, 1)
    }
    table = evtype.cladder(lab.run(STEERED), file=lab.cladder_file, readers=readers)
    scores = {name: table[table["arm"] == name].reset_index() for name in readers}
    change = stats.line(
        scores["dose-0"]["slope_true"], scores["dose-1"]["slope"] - scores["dose-0"]["slope"]
    )
    rows = estimate_rows(dict(zip(["gain", "offset"], change, strict=True)), len(scores["dose-0"]))
    audits = {name: evtype.audit(each) for name, each in scores.items()} | {"change": rows}
    return [labelled(each, run=STEERED, arm=name) for name, each in audits.items()]


def run(lab):
    lab.save("cladder_truth", truth_check(read_cladder(lab.cladder_file)))
    names = [name for name in lab.configs if name.startswith("cladder")]
    lab.train(names)
    audits, points = [], []
    for name, suite, grid in product(
        names, ["confounding", "families"], ["zero_one", "plus_minus"]
    ):
        table = evtype.cladder(lab.run(name), file=lab.cladder_file, suite=suite, grid=grid)
        table["arm"] = table["arm"].where(table["arm"] == "ideal", "model")
        for arm, scores in table.groupby("arm"):
            audits.append(labelled(evtype.audit(scores), run=name, suite=suite, grid=grid, arm=arm))
        if (suite, grid) == ("confounding", "zero_one"):
            points.append(labelled(table[["arm", "slope", "slope_true"]], run=name))
    lab.save("cladder", audits)
    lab.save("cladder_worlds", points)
    lab.save("cladder_steering", steering(lab))


if __name__ == "__main__":
    main(run)
