"""E1: double the mixed model's probes, erase its passive records, or give the probe model some."""

import evtype
from experiments.lab import by_condition, contrasts, labelled, main

EDITS = {"obs_probe": ["double_probes", "erase_obs"], "probe": ["add_obs"]}


def run(lab):
    lab.train(EDITS)
    rates, paired = [], []
    for name, edits in EDITS.items():
        scores = lab.score(name, ["as_trained", *edits])
        rates.append(labelled(evtype.estimates(scores), run=name))
        paired += contrasts(
            by_condition(scores), [(edit, "as_trained") for edit in edits], run=name
        )
    lab.save("erasure", rates)
    lab.save("erasure_paired", paired)


if __name__ == "__main__":
    main(run)
