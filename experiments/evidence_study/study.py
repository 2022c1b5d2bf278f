"""The whole study: train every run, make every table, and write the ledger. A rerun resumes."""

import importlib
import time

import pandas as pd

from evtype.worlds.cladder import read_cladder
from experiments import ledger
from experiments.lab import main

SCRIPTS = [
    "inventory", "arms", "alpha", "evidence_types", "over_training", "seeds", "novel", "size",
    "suppression", "erasure", "dose", "floor", "signs", "cladder", "type_controls", "recipe",
    "mechanism",
]  # fmt: skip


def make_tables(lab):
    read_cladder(lab.cladder_file)  # So that a missing file stops the study now, not in an hour.
    seconds = {}
    for number, name in enumerate(SCRIPTS):
        lab.progress("Experiments", number, len(SCRIPTS))
        started = time.perf_counter()
        importlib.import_module(f"experiments.{name}").run(lab)
        seconds[name] = time.perf_counter() - started
    lab.progress("Experiments", len(SCRIPTS), len(SCRIPTS))
    return seconds


def run(lab):
    from_nothing = not lab.runs.exists()
    seconds = make_tables(lab)
    if from_nothing:
        lab.save("study_seconds", pd.DataFrame(seconds.items(), columns=["script", "seconds"]))
    ledger.run(lab)


if __name__ == "__main__":
    main(run)
