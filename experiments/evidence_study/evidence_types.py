"""The two ablations: no context at all, and interventions on random variables."""

import evtype
from experiments.lab import labelled, main

NAMES = ("none", "int")


def run(lab):
    lab.train(NAMES)
    lab.save(
        "evidence_types", [labelled(evtype.estimates(lab.score(name)), run=name) for name in NAMES]
    )
    lab.save("evidence_types_panel", [lab.panel(name) for name in NAMES])


if __name__ == "__main__":
    main(run)
