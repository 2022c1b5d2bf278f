"""Worlds with more variables than any in training."""

import evtype
from experiments.lab import labelled, main
from experiments.study_runs import SCALES


def run(lab):
    name = "probe-novel"
    lab.train([name])
    names = {"names": lab.configs[name].worlds.names}
    larger = {"variables": SCALES[lab.scale]["novel_variables"], **names}
    scores = {
        "familiar": lab.score(name, worlds=names),
        "novel": lab.score(name, worlds=larger, domain="novel"),
    }
    lab.save(
        "novel",
        [
            labelled(evtype.estimates(table), run=name, worlds=label)
            for label, table in scores.items()
        ],
    )


if __name__ == "__main__":
    main(run)
