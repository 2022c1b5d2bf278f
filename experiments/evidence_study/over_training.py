"""Δ of the passive-only arm at snapshots along its training."""

import evtype
from experiments.lab import labelled, main


def run(lab):
    lab.train(["obs"])
    steps, folder = lab.configs["obs"].watch.snapshots, lab.folder("obs") / "snapshots"
    scores = {step: evtype.score(folder / f"step-{step}", n_worlds=lab.n_worlds) for step in steps}
    lab.save(
        "over_training",
        [labelled(evtype.estimates(table), step=step) for step, table in scores.items()],
    )
    lab.save("over_training_paired", evtype.compare(scores[steps[-1]], scores[steps[0]]))


if __name__ == "__main__":
    main(run)
