"""E5: how many passive records it takes, and what in them matters. Published with four probes."""

from itertools import combinations, pairwise

import evtype
from evtype.scoring import LEAST_SQUARES
from experiments.lab import by_condition, contrasts, labelled, main

DOSES = ["erase_obs", "obs_1", "obs_2", "obs_4", "obs_8"]
CONTENTS = ["zero", "scramble", "cross", "same"]


def run(lab):
    lab.train(["obs_probe"])
    readers = {"model": lab.run("obs_probe").reader(), "ls_pooled": LEAST_SQUARES["ls_pooled"]}
    rates, paired = [], []
    for probes in (2, 4):
        battery = lab.battery("obs_probe", evidence=evtype.EvidenceConfig(probes=probes))
        scores = evtype.score_readers(readers, battery, DOSES + CONTENTS)
        rates.append(labelled(evtype.estimates(scores), run="obs_probe", probes=probes))
        pairs = [*pairwise(DOSES), *combinations(CONTENTS, 2)]
        paired += contrasts(
            by_condition(scores[scores["arm"] == "model"]), pairs, run="obs_probe", probes=probes
        )
    lab.save("dose", rates)
    lab.save("dose_paired", paired)


if __name__ == "__main__":
    main(run)
